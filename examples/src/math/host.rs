//! The operations on the host, where a buffer is a slice.

use gpu_guard::alloc::Host;

use super::{Math, Parameter, Product, Tensor};
use crate::Result;

pub struct HostMath;

impl Math for HostMath {
    type Backend = Host;

    fn backend(&self) -> Host {
        Host::new()
    }

    fn multiply(
        &self,
        shape: Product,
        a: &Tensor<Self>,
        b: &Tensor<Self>,
        c: &mut Tensor<Self>,
    ) -> Result {
        shape.check(a.len(), b.len(), c.len());
        let Product { m, n, k, .. } = shape;
        let strides = |transposed, rows: usize, columns: usize| match transposed {
            true => (1, rows as isize),
            false => (columns as isize, 1),
        };
        let (a_row, a_column) = strides(shape.transpose_a, m, k);
        let (b_row, b_column) = strides(shape.transpose_b, k, n);
        let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        let beta = f32::from(shape.accumulate);
        // SAFETY: the matrices are large enough for the shape, and `c` is borrowed exclusively.
        unsafe {
            matrixmultiply::sgemm(
                m, k, n, 1.0, a, a_row, a_column, b, b_row, b_column, beta, c, n as isize, 1,
            );
        }
        Ok(())
    }

    fn activate(&self, values: &mut Tensor<Self>, bias: &Tensor<Self>, floor: f32) -> Result {
        for row in values.chunks_mut(bias.len()) {
            for (value, bias) in row.iter_mut().zip(bias.iter()) {
                *value = (*value + bias).max(floor);
            }
        }
        Ok(())
    }

    fn relu_backward(&self, gradient: &mut Tensor<Self>, output: &Tensor<Self>) -> Result {
        for (gradient, &output) in gradient.iter_mut().zip(output.iter()) {
            if output <= 0.0 {
                *gradient = 0.0;
            }
        }
        Ok(())
    }

    fn cross_entropy(
        &self,
        logits: &mut Tensor<Self>,
        labels: &Tensor<Self, u32>,
        losses: &mut Tensor<Self>,
    ) -> Result {
        let (rows, classes) = (labels.len(), logits.len() / labels.len());
        for (index, row) in logits.chunks_mut(classes).enumerate() {
            let label = labels[index] as usize;
            let top = row.iter().copied().fold(f32::MIN, f32::max);
            let log_sum = top + row.iter().map(|x| (x - top).exp()).sum::<f32>().ln();
            losses[index] = log_sum - row[label];
            for (class, x) in row.iter_mut().enumerate() {
                *x = ((*x - log_sum).exp() - f32::from(class == label)) / rows as f32;
            }
        }
        Ok(())
    }

    fn adam(&self, p: &mut Parameter<Self>, rate: f32) -> Result {
        let averages = p.mean.iter_mut().zip(p.square.iter_mut());
        for ((value, g), (mean, square)) in p.value.iter_mut().zip(p.gradient.iter()).zip(averages)
        {
            *mean = 0.9 * *mean + 0.1 * g;
            *square = 0.999 * *square + 0.001 * g * g;
            *value -= rate * *mean / (square.sqrt() + 1e-8);
        }
        Ok(())
    }
}
