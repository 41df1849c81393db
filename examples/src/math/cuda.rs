//! The operations on a GPU, where a buffer goes into cuBLAS and kernel launches.

use std::sync::Arc;

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::{CudaFunction, CudaStream, LaunchArgs, LaunchConfig, PushKernelArg};
use gpu_guard::alloc::Cuda;

use super::{Math, Parameter, Product, Tensor};
use crate::Result;

pub struct CudaMath {
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    activate: CudaFunction,
    relu_backward: CudaFunction,
    cross_entropy: CudaFunction,
    adam: CudaFunction,
}

impl CudaMath {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let ptx = cudarc::nvrtc::compile_ptx(include_str!("kernels.cu"))?;
        let module = stream.context().load_module(ptx)?;
        Ok(Self {
            blas: CudaBlas::new(stream.clone())?,
            activate: module.load_function("activate")?,
            relu_backward: module.load_function("relu_backward")?,
            cross_entropy: module.load_function("cross_entropy")?,
            adam: module.load_function("adam")?,
            stream,
        })
    }
}

/// Launches a thread for each of `len` items.
///
/// # Safety
/// The arguments must be the kernel's, and its buffers large enough for `len`.
unsafe fn launch(kernel: &mut LaunchArgs, len: i32) -> Result {
    // SAFETY: the caller's promise.
    unsafe { kernel.launch(LaunchConfig::for_num_elems(len as u32)) }?;
    Ok(())
}

impl Math for CudaMath {
    type Backend = Cuda;

    fn backend(&self) -> Cuda {
        Cuda::new(self.stream.clone())
    }

    fn multiply(
        &self,
        shape: Product,
        a: &Tensor<Self>,
        b: &Tensor<Self>,
        c: &mut Tensor<Self>,
    ) -> Result {
        shape.check(a.len(), b.len(), c.len());
        let (m, n, k) = (
            shape.m.try_into()?,
            shape.n.try_into()?,
            shape.k.try_into()?,
        );
        let (op_a, stride_a) = if shape.transpose_a {
            (CUBLAS_OP_T, m)
        } else {
            (CUBLAS_OP_N, k)
        };
        let (op_b, stride_b) = if shape.transpose_b {
            (CUBLAS_OP_T, k)
        } else {
            (CUBLAS_OP_N, n)
        };
        // cuBLAS is column-major, so it computes cᵀ = bᵀ · aᵀ.
        let config = GemmConfig {
            transa: op_b,
            transb: op_a,
            m: n,
            n: m,
            k,
            alpha: 1.0,
            lda: stride_b,
            ldb: stride_a,
            beta: f32::from(shape.accumulate),
            ldc: n,
        };
        // SAFETY: the matrices are large enough for the shape.
        Ok(unsafe { self.blas.gemm(config, b, a, c) }?)
    }

    fn activate(&self, values: &mut Tensor<Self>, bias: &Tensor<Self>, floor: f32) -> Result {
        let (width, len) = (i32::try_from(bias.len())?, values.len().try_into()?);
        assert!(width > 0);
        let mut kernel = self.stream.launch_builder(&self.activate);
        kernel
            .arg(values)
            .arg(bias)
            .arg(&floor)
            .arg(&width)
            .arg(&len);
        // SAFETY: the kernel stays within `len` values and `width` biases.
        unsafe { launch(&mut kernel, len) }
    }

    fn relu_backward(&self, gradient: &mut Tensor<Self>, output: &Tensor<Self>) -> Result {
        assert_eq!(gradient.len(), output.len());
        let len = gradient.len().try_into()?;
        let mut kernel = self.stream.launch_builder(&self.relu_backward);
        kernel.arg(gradient).arg(output).arg(&len);
        // SAFETY: both buffers have `len` elements.
        unsafe { launch(&mut kernel, len) }
    }

    fn cross_entropy(
        &self,
        logits: &mut Tensor<Self>,
        labels: &Tensor<Self, u32>,
        losses: &mut Tensor<Self>,
    ) -> Result {
        let rows = labels.len().try_into()?;
        let classes = i32::try_from(logits.len())? / rows;
        assert!(classes > 0 && losses.len() == labels.len());
        let mut kernel = self.stream.launch_builder(&self.cross_entropy);
        kernel
            .arg(logits)
            .arg(labels)
            .arg(losses)
            .arg(&classes)
            .arg(&rows);
        // SAFETY: each row has `classes` logits, a label and a loss.
        unsafe { launch(&mut kernel, rows) }
    }

    fn adam(&self, p: &mut Parameter<Self>, rate: f32) -> Result {
        assert_eq!(
            [p.gradient.len(), p.mean.len(), p.square.len()],
            [p.value.len(); 3]
        );
        let len = p.value.len().try_into()?;
        let mut kernel = self.stream.launch_builder(&self.adam);
        kernel.arg(&mut p.value).arg(&p.gradient);
        kernel
            .arg(&mut p.mean)
            .arg(&mut p.square)
            .arg(&rate)
            .arg(&len);
        // SAFETY: all four buffers have `len` elements.
        unsafe { launch(&mut kernel, len) }
    }
}
