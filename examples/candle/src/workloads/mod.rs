//! Servers and a fine-tuning run on candle-transformers' models, each with leaks to switch on.
//!
//! The models are tiny and their weights are random. A seed decides the requests and batches.

mod bert;
mod chat;
mod decoder;
mod fine_tune;
mod kept_loss;
mod llama;
mod patterns;
mod quantized;
mod random;

use std::panic::{self, AssertUnwindSafe};

use candle_core::{Device, Result};
use fastrand::Rng;

/// A program to run, and the leak to plant in it.
#[derive(Clone, Copy)]
pub enum Workload {
    Bert(Option<bert::Bug>),
    Decoder(Option<decoder::Bug>),
    Chat(Option<chat::Bug>),
    BusyChat,
    FineTune(Option<fine_tune::Bug>),
    Llama(Option<llama::Bug>),
    LlamaServer(Option<llama::Bug>),
    Quantized,
    Keep(Option<kept_loss::Bug>),
    Pool,
    Staging,
    Mean,
}

impl Workload {
    pub fn named(name: &str, bug: Option<&str>) -> Option<Self> {
        Some(match (name, bug) {
            ("bert", None) => Self::Bert(None),
            ("bert", Some("cancelled")) => Self::Bert(Some(bert::Bug::Cancelled)),
            ("bert", Some("views")) => Self::Bert(Some(bert::Bug::Views)),
            ("bert", Some("metrics")) => Self::Bert(Some(bert::Bug::Metrics)),
            ("decoder", None) => Self::Decoder(None),
            ("decoder", Some("kv-cache")) => Self::Decoder(Some(decoder::Bug::KvCache)),
            ("decoder", Some("cancelled")) => Self::Decoder(Some(decoder::Bug::Cancelled)),
            ("decoder", Some("scores")) => Self::Decoder(Some(decoder::Bug::Scores)),
            ("chat", None) => Self::Chat(None),
            ("chat", Some("abandoned")) => Self::Chat(Some(chat::Bug::Abandoned)),
            ("chat", Some("cancelled")) => Self::Chat(Some(chat::Bug::Cancelled)),
            ("chat", Some("metrics")) => Self::Chat(Some(chat::Bug::Metrics)),
            ("busy-chat", None) => Self::BusyChat,
            ("fine-tune", None) => Self::FineTune(None),
            ("fine-tune", Some("first-loss")) => Self::FineTune(Some(fine_tune::Bug::FirstLoss)),
            ("fine-tune", Some("validation-loss")) => {
                Self::FineTune(Some(fine_tune::Bug::ValidationLoss))
            }
            ("fine-tune", Some("metric")) => Self::FineTune(Some(fine_tune::Bug::Metric)),
            ("llama", None) => Self::Llama(None),
            ("llama", Some("logits")) => Self::Llama(Some(llama::Bug::Logits)),
            ("llama", Some("kv-cache")) => Self::Llama(Some(llama::Bug::KvCache)),
            ("llama-server", None) => Self::LlamaServer(None),
            ("llama-server", Some("logits")) => Self::LlamaServer(Some(llama::Bug::Logits)),
            ("llama-server", Some("kv-cache")) => Self::LlamaServer(Some(llama::Bug::KvCache)),
            ("llama-server", Some("abandoned")) => Self::LlamaServer(Some(llama::Bug::Abandoned)),
            ("quantized", None) => Self::Quantized,
            ("keep", None) => Self::Keep(None),
            ("keep", Some(bug)) => Self::Keep(Some(kept_loss::Bug::named(bug)?)),
            ("pool", None) => Self::Pool,
            ("staging", None) => Self::Staging,
            ("mean", None) => Self::Mean,
            _ => return None,
        })
    }

    /// Runs once for each seed from 1. A panic is held back until the last seed has run.
    pub fn run_seeds(self, seeds: u64, device: &Device) -> Result<()> {
        let mut failure = None;
        for seed in 1..=seeds {
            eprintln!("== seed {seed}");
            let run = AssertUnwindSafe(|| self.run(&mut Rng::with_seed(seed), device));
            match panic::catch_unwind(run) {
                Ok(result) => result?,
                Err(payload) => failure = Some(payload),
            }
        }
        failure.map_or(Ok(()), |payload| panic::resume_unwind(payload))
    }

    pub fn run(self, rng: &mut Rng, device: &Device) -> Result<()> {
        match self {
            Self::Bert(bug) => bert::serve(bug, rng, device),
            Self::Decoder(bug) => decoder::serve(bug, rng, device),
            Self::Chat(bug) => chat::serve(8, bug, rng, device),
            Self::BusyChat => chat::serve(64, None, rng, device),
            Self::FineTune(bug) => fine_tune::train(bug, rng, device),
            Self::Llama(bug) => llama::generate(bug, rng, device),
            Self::LlamaServer(bug) => llama::serve(bug, rng, device),
            Self::Quantized => quantized::serve(rng, device),
            Self::Keep(bug) => kept_loss::train(bug, device),
            Self::Pool => patterns::outgrow_a_pool(device),
            Self::Staging => patterns::never_submit(device),
            Self::Mean => patterns::keep_a_running_mean(device),
        }
    }
}
