//! A 784-1024-1024-1024-10 classifier in plain burn, trained by AdamW on one batch of noise.

use burn::backend::cuda::CudaDevice;
use burn::backend::{Autodiff, Cuda};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::adaptor::OptimizerAdaptor;
use burn::optim::{AdamW, AdamWConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::relu;

const INPUTS: usize = 784;
const WIDTH: usize = 1024;
const CLASSES: usize = 10;
const BATCH: usize = 512;

type Training = Autodiff<Cuda>;

#[derive(Module, Debug)]
struct Mlp<B: Backend> {
    hidden: Vec<Linear<B>>,
    output: Linear<B>,
}

/// What a step computed.
pub struct Outcome {
    pub loss: f32,
    /// The last hidden layer's activations: 2 MiB.
    pub features: Tensor<Cuda, 2>,
}

/// The model, its optimiser and its batch.
pub struct Trainer {
    model: Mlp<Training>,
    optimizer: OptimizerAdaptor<AdamW, Mlp<Training>, Training>,
    inputs: Tensor<Training, 2>,
    labels: Tensor<Training, 1, Int>,
}

impl Trainer {
    pub fn new(device: &CudaDevice) -> Self {
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        let labels: Vec<i32> = (0..CLASSES as i32).cycle().take(BATCH).collect();
        Self {
            model: Mlp {
                hidden: [INPUTS, WIDTH, WIDTH]
                    .map(|inputs| linear(inputs, WIDTH))
                    .into(),
                output: linear(WIDTH, CLASSES),
            },
            optimizer: AdamWConfig::new().init(),
            inputs: Tensor::random([BATCH, INPUTS], Distribution::Normal(0., 1.), device),
            labels: Tensor::from_ints(labels.as_slice(), device),
        }
    }

    /// Forward, backward and update.
    pub fn step(&mut self) -> Outcome {
        let mut features = self.inputs.clone();
        for layer in &self.model.hidden {
            features = relu(layer.forward(features));
        }
        let logits = self.model.output.forward(features.clone());
        let criterion = CrossEntropyLossConfig::new().init(&logits.device());
        let loss = criterion.forward(logits, self.labels.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &self.model);
        self.model = self.optimizer.step(1e-3, self.model.clone(), gradients);
        Outcome {
            loss: loss.into_scalar(),
            features: features.inner(),
        }
    }
}
