//! A classifier with two hidden layers, trained with Adam. It knows nothing of the guard.

use gpu_guard::alloc::Allocator;

use crate::Result;
use crate::data::{Batch, CLASSES, INPUTS};
use crate::math::{Math, Parameter, Product, Tensor};

/// The width of the hidden layers in the examples.
pub const WIDTH: usize = 128;
/// The batch size in the examples. It makes a hidden layer's output 1.25 MiB.
pub const BATCH_SIZE: usize = 2560;

const LEARNING_RATE: f32 = 0.02;

pub struct Model<'a, M: Math> {
    math: &'a M,
    layers: [Layer<M>; 3],
    /// Multiplying by this sums the rows of a batch.
    ones: Tensor<M>,
    steps: i32,
}

/// The results of a step.
pub struct Output<M: Math> {
    pub loss: f32,
    /// The last hidden layer's output, a row for each point.
    pub features: Tensor<M>,
}

struct Layer<M: Math> {
    inputs: usize,
    outputs: usize,
    weights: Parameter<M>,
    bias: Parameter<M>,
}

impl<'a, M: Math> Model<'a, M> {
    /// A model with seeded weights from `gpu`, for batches of up to `batch_size` points.
    pub fn new(
        math: &'a M,
        gpu: &impl Allocator<Backend = M::Backend>,
        width: usize,
        batch_size: usize,
    ) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(2);
        let mut parameter = |len: usize, scale: f32| -> Result<Parameter<M>> {
            let values: Vec<f32> = (0..len)
                .map(|_| (2.0 * random.f32() - 1.0) * scale)
                .collect();
            Ok(Parameter {
                value: gpu.alloc_from(&values)?,
                gradient: gpu.alloc_zeros(len)?,
                mean: gpu.alloc_zeros(len)?,
                square: gpu.alloc_zeros(len)?,
            })
        };
        let mut layer = |inputs: usize, outputs: usize| -> Result<Layer<M>> {
            let scale = (inputs as f32).sqrt().recip();
            Ok(Layer {
                inputs,
                outputs,
                weights: parameter(inputs * outputs, scale)?,
                bias: parameter(outputs, scale)?,
            })
        };
        Ok(Self {
            math,
            layers: [
                layer(INPUTS, width)?,
                layer(width, width)?,
                layer(width, CLASSES)?,
            ],
            ones: gpu.alloc_from(&vec![1.0; batch_size])?,
            steps: 0,
        })
    }

    /// One update. Every temporary comes from `gpu`.
    pub fn step(
        &mut self,
        gpu: &impl Allocator<Backend = M::Backend>,
        batch: &Batch,
    ) -> Result<Output<M>> {
        let (math, ones, rows) = (self.math, &self.ones, batch.rows());
        let [first, second, last] = &mut self.layers;
        let width = first.outputs;

        let points = gpu.alloc_from(&batch.points)?;
        let mut hidden = gpu.alloc::<f32>(rows * width)?;
        first.forward(math, &points, &mut hidden, 0.0)?;
        let mut features = gpu.alloc::<f32>(rows * width)?;
        second.forward(math, &hidden, &mut features, 0.0)?;
        let mut logits = gpu.alloc::<f32>(rows * CLASSES)?;
        last.forward(math, &features, &mut logits, f32::MIN)?;

        let labels = gpu.alloc_from(&batch.labels)?;
        let mut losses = gpu.alloc::<f32>(rows)?;
        math.cross_entropy(&mut logits, &labels, &mut losses)?;
        let mut total = gpu.alloc::<f32>(1)?;
        math.multiply(Product::new(1, 1, rows), ones, &losses, &mut total)?;

        let mut features_gradient = gpu.alloc::<f32>(rows * width)?;
        last.backward(math, &features, &logits, &mut features_gradient)?;
        let mut hidden_gradient = gpu.alloc::<f32>(rows * width)?;
        second.backward(math, &hidden, &features_gradient, &mut hidden_gradient)?;

        self.steps = self.steps.saturating_add(1);
        let correction = (1.0 - 0.999f32.powi(self.steps)).sqrt() / (1.0 - 0.9f32.powi(self.steps));
        let rate = LEARNING_RATE * correction;
        last.update(math, ones, &features, &logits, rate)?;
        second.update(math, ones, &hidden, &features_gradient, rate)?;
        first.update(math, ones, &points, &hidden_gradient, rate)?;

        let loss = total.to_host()?[0] / rows as f32;
        Ok(Output { loss, features })
    }
}

impl<M: Math> Layer<M> {
    /// A `floor` of zero makes it a ReLU.
    fn forward(&self, math: &M, input: &Tensor<M>, output: &mut Tensor<M>, floor: f32) -> Result {
        let shape = Product::new(input.len() / self.inputs, self.outputs, self.inputs);
        math.multiply(shape, input, &self.weights.value, output)?;
        math.activate(output, &self.bias.value, floor)
    }

    /// Carries `gradient` back through this layer and the ReLU that gave `input`.
    fn backward(
        &self,
        math: &M,
        input: &Tensor<M>,
        gradient: &Tensor<M>,
        earlier: &mut Tensor<M>,
    ) -> Result {
        let shape = Product {
            transpose_b: true,
            ..Product::new(input.len() / self.inputs, self.inputs, self.outputs)
        };
        math.multiply(shape, gradient, &self.weights.value, earlier)?;
        math.relu_backward(earlier, input)
    }

    fn update(
        &mut self,
        math: &M,
        ones: &Tensor<M>,
        input: &Tensor<M>,
        gradient: &Tensor<M>,
        rate: f32,
    ) -> Result {
        let rows = input.len() / self.inputs;
        let shape = Product {
            transpose_a: true,
            ..Product::new(self.inputs, self.outputs, rows)
        };
        math.multiply(shape, input, gradient, &mut self.weights.gradient)?;
        let sum = Product::new(1, self.outputs, rows);
        math.multiply(sum, ones, gradient, &mut self.bias.gradient)?;
        math.adam(&mut self.weights, rate)?;
        math.adam(&mut self.bias, rate)
    }
}
