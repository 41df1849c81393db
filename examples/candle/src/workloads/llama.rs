//! Generation with Llama, whose KV cache is concatenated inside the library at each token.

use std::collections::HashMap;

use candle_core::{DType, Device, Result};
use candle_transformers::models::llama::{Cache, Config, Llama};
use fastrand::Rng;
use gpu_guard::{guarded, steady_state};

use super::random::{self, HIDDEN};

const TOKENS: usize = 100;
const REQUESTS: usize = 40;
const PROMPT: usize = 16;

/// With this many, the logits are large enough for `Heap` to see.
const VOCABULARY: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    /// The logits of each step are kept.
    Logits,
    /// One cache serves all the requests, and is never cleared.
    KvCache,
    /// One session in four is abandoned with its cache. Only a server has sessions.
    Abandoned,
}

/// A step is a token. There is one request, unless the bug needs more.
#[guarded]
pub fn generate(bug: Option<Bug>, rng: &mut Rng, device: &Device) -> Result<()> {
    let model = random::frozen(device, |weights| Llama::load(weights, &config()))?;
    let mut cache = Cache::new(true, DType::F32, &config(), device)?;
    let mut input = random::tokens(1, PROMPT, rng, device)?;
    let (mut position, mut history) = (0, Vec::new());

    #[steady_state(rule = "no_leak")]
    for token in 1..=TOKENS {
        let logits = model.forward(&input, position, &mut cache)?; // step: token
        position += input.dim(1)?;
        input = logits.argmax_keepdim(1)?;
        match bug {
            Some(Bug::Logits) => history.push(logits),
            Some(Bug::KvCache) if token % 20 == 0 => {
                input = random::tokens(1, PROMPT, rng, device)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// A step is a request, for two tokens.
#[guarded]
pub fn serve(bug: Option<Bug>, rng: &mut Rng, device: &Device) -> Result<()> {
    let model = random::frozen(device, |weights| Llama::load(weights, &config()))?;
    let empty = Cache::new(true, DType::F32, &config(), device)?;
    let (mut sessions, mut history) = (HashMap::new(), Vec::new());

    #[steady_state(rule = "no_leak")]
    for request in 0..REQUESTS {
        let id = if bug == Some(Bug::KvCache) {
            0
        } else {
            request
        };
        let (cache, position) = sessions.entry(id).or_insert_with(|| (empty.clone(), 0));
        let length = if *position == 0 { PROMPT } else { 4 };
        let mut input = random::tokens(1, length, rng, device)?;
        for _ in 0..2 {
            let logits = model.forward(&input, *position, cache)?; // step: request
            *position += input.dim(1)?;
            input = logits.argmax_keepdim(1)?;
            if bug == Some(Bug::Logits) {
                history.push(logits);
            }
        }
        let is_abandoned = bug == Some(Bug::Abandoned) && request % 4 == 3;
        if !is_abandoned && bug != Some(Bug::KvCache) {
            sessions.remove(&id);
        }
    }
    Ok(())
}

fn config() -> Config {
    Config {
        hidden_size: HIDDEN,
        intermediate_size: HIDDEN,
        vocab_size: VOCABULARY,
        num_hidden_layers: 2,
        num_attention_heads: 1,
        num_key_value_heads: 1,
        max_position_embeddings: 512,
        tie_word_embeddings: true,
        ..Config::config_7b_v2(false)
    }
}
