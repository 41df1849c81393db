//! An embedding server. A step is a request, of any length and batch size.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use candle_core::{DType, Device, Result, Tensor};
use candle_transformers::models::bert::{BertModel, Config};
use fastrand::Rng;
use gpu_guard::{guarded, steady_state};

use super::random::{self, HIDDEN, VOCABULARY};

const REQUESTS: usize = 300;
const CACHED_RESULTS: usize = 150;
/// A client fetches its reply this many requests later.
const DELAY: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    /// One request in ten is cancelled, and its reply is never fetched.
    Cancelled,
    /// A log keeps a view of each first token, and so the whole output.
    Views,
    /// One `Vec` of metrics is extended by each request.
    Metrics,
}

#[guarded]
pub fn serve(bug: Option<Bug>, rng: &mut Rng, device: &Device) -> Result<()> {
    let config = Config {
        vocab_size: VOCABULARY,
        hidden_size: HIDDEN,
        num_hidden_layers: 1,
        num_attention_heads: 1,
        intermediate_size: HIDDEN,
        ..Config::default()
    };
    let model = random::frozen(device, |weights| BertModel::load(weights, &config))?;
    let mut replies = HashMap::new();
    let mut cache = VecDeque::new();
    let mut workspaces = HashMap::new();
    let mut log = Vec::new();
    let mut metrics = Vec::new();

    #[steady_state(rule = "no_leak")]
    for request in 0..REQUESTS {
        let length = random::length(rng);
        let ids = random::tokens(rng.usize(1..=3), length, rng, device)?;
        let padded = length.next_multiple_of(32);
        if let Entry::Vacant(entry) = workspaces.entry(padded) {
            entry.insert(Tensor::zeros((8, padded, HIDDEN), DType::F32, device)?);
        }
        let hidden = model.forward(&ids, &ids.zeros_like()?, None)?;

        if cache.len() == CACHED_RESULTS {
            cache.pop_front();
        }
        cache.push_back(hidden.tanh()?);
        if bug == Some(Bug::Views) {
            log.push(hidden.narrow(1, 0, 1)?); // keeps: views
        }
        if bug != Some(Bug::Metrics) {
            metrics.clear();
        }
        let means = hidden.mean(1)?.flatten_all()?.to_vec1::<f32>()?;
        let moments = means.iter().flat_map(|&mean| [mean, mean * mean]);
        metrics.extend(moments); // keeps: metrics

        replies.insert(request, hidden); // keeps: cancelled
        let cancelled = rng.usize(..10) == 0;
        if request >= DELAY && !(cancelled && bug == Some(Bug::Cancelled)) {
            replies.remove(&(request - DELAY));
        }
    }
    Ok(())
}
