//! Teaches the transformer a few lines of text, and samples from it a token at a time.

use candle_core::{D, DType, Device, Result, Tensor};
use candle_nn::sampling::gumbel_softmax;
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, loss};

use crate::cache::KvCache;
use crate::transformer::{CONTEXT, LAYERS, Transformer};

const TEXT: &str = include_str!("text.txt");
const START: u8 = b'\n';
const TEMPERATURE: f64 = 0.7;

/// The sequences that are generated side by side. Each token of theirs adds 64 KiB to the caches.
const SEQUENCES: usize = 64;

/// A model that has been through the text `steps` times.
pub fn learn(steps: u64, device: &Device) -> Result<Transformer> {
    let padded = TEXT
        .lines()
        .map(|line| format!("\n{line:CONTEXT$}").into_bytes());
    let lines = Tensor::new(padded.collect::<Vec<_>>(), device)?.to_dtype(DType::U32)?;
    let inputs = lines.narrow(1, 0, CONTEXT)?.contiguous()?;
    let targets = lines.narrow(1, 1, CONTEXT)?.flatten_all()?;

    let variables = VarMap::new();
    let model = Transformer::new(VarBuilder::from_varmap(&variables, DType::F32, device))?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 5e-3)?;
    for _ in 0..steps {
        let mut caches = std::array::from_fn(|_| KvCache::concatenated());
        let logits = model.forward(&inputs, 0, &mut caches)?.flatten_to(1)?;
        optimizer.backward_step(&loss::cross_entropy(&logits, &targets)?)?;
    }

    // What is computed from a variable holds its graph alive, so a cache would keep every activation.
    let variables = variables.data().lock().expect("no thread panicked");
    let weights = variables
        .iter()
        .map(|(name, variable)| (name.clone(), variable.as_detached_tensor()));
    Transformer::new(VarBuilder::from_tensors(
        weights.collect(),
        DType::F32,
        device,
    ))
}

/// Sequences that are being generated.
pub struct Generator {
    model: Transformer,
    caches: [KvCache; LAYERS],
    last: Tensor,
    past: usize,
}

impl Generator {
    pub fn new(model: Transformer, cache: impl Fn() -> KvCache, device: &Device) -> Result<Self> {
        Ok(Self {
            model,
            caches: std::array::from_fn(|_| cache()),
            last: Tensor::from_vec(vec![u32::from(START); SEQUENCES], (SEQUENCES, 1), device)?,
            past: 0,
        })
    }

    /// The next character of each sequence.
    pub fn step(&mut self) -> Result<Vec<char>> {
        let logits = self
            .model
            .forward(&self.last, self.past, &mut self.caches)?;
        self.last = gumbel_softmax(&logits, TEMPERATURE, D::Minus1)?;
        self.past += 1;
        let tokens = self.last.flatten_all()?.to_vec1::<u32>()?;
        Ok(tokens
            .into_iter()
            .map(|token| char::from(token as u8))
            .collect())
    }
}
