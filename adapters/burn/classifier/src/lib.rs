//! A classifier with three hidden layers in plain burn, with fusion, trained by AdamW on
//! one batch of noise. Nothing here knows of the guard.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::relu;

/// The device to train on.
pub fn device() -> Device {
    let plain = cfg_select! {
        feature = "cuda" => Device::cuda(0),
        _ => Device::wgpu(Default::default()),
    };
    plain.autodiff()
}

pub const CLASSES: usize = 10;

#[derive(Module, Debug)]
pub struct Mlp {
    hidden: Vec<Linear>,
    output: Linear,
}

impl Mlp {
    pub fn new(width: usize, device: &Device) -> Self {
        let linear = |outputs| LinearConfig::new(width, outputs).init(device);
        Self {
            hidden: [width; 3].map(linear).into(),
            output: linear(CLASSES),
        }
    }

    pub fn logits(&self, mut features: Tensor<2>) -> Tensor<2> {
        for layer in &self.hidden {
            features = relu(layer.forward(features));
        }
        self.output.forward(features)
    }
}

pub fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
    let criterion = CrossEntropyLossConfig::new().init(&logits.device());
    criterion.forward(logits, labels)
}

/// A batch of inputs, with their labels.
pub fn noise([batch, width]: [usize; 2], device: &Device) -> (Tensor<2>, Tensor<1, Int>) {
    let labels: Vec<i32> = (0..CLASSES as i32).cycle().take(batch).collect();
    (
        Tensor::random([batch, width], Distribution::Normal(0., 1.), device),
        Tensor::from_ints(labels.as_slice(), device),
    )
}

/// The model, its optimiser and its batch.
pub struct Trainer {
    model: Mlp,
    optimizer: ModuleOptimizer,
    batch: (Tensor<2>, Tensor<1, Int>),
}

impl Trainer {
    pub fn new(batch: usize, width: usize, device: &Device) -> Self {
        Self {
            model: Mlp::new(width, device),
            optimizer: AdamWConfig::new().init(),
            batch: noise([batch, width], device),
        }
    }

    /// The loss, which holds the graph behind it until `backward` is called.
    pub fn loss(&self) -> Tensor<1> {
        let (inputs, labels) = self.batch.clone();
        cross_entropy(self.model.logits(inputs), labels)
    }

    /// Forward, backward and update. It returns the loss.
    pub fn step(&mut self) -> f32 {
        let loss = self.loss();
        let gradients = GradientsParams::from_grads(loss.backward(), &self.model);
        self.model = self.optimizer.step(1e-3, self.model.clone(), gradients);
        loss.into_scalar()
    }
}
