//! Two ways to remember the keys and values of earlier tokens.

use candle_core::{Result, Tensor};

/// The axis of time in `(key or value, sequence and head, time, feature)`.
const TIME: usize = 2;

/// One layer's keys and values.
pub enum KvCache {
    /// Copied into a larger tensor at every token.
    Concatenated(Option<Tensor>),
    /// Allocated for the whole context at the first token, and then written in place.
    Preallocated(candle_nn::kv_cache::Cache),
}

impl KvCache {
    pub fn concatenated() -> Self {
        Self::Concatenated(None)
    }

    pub fn preallocated(tokens: usize) -> Self {
        Self::Preallocated(candle_nn::kv_cache::Cache::new(TIME, tokens))
    }

    /// Adds the keys and values of new tokens, and returns those of all tokens so far.
    pub fn append(&mut self, new: Tensor) -> Result<Tensor> {
        match self {
            Self::Concatenated(cache) => {
                let earlier = cache.take();
                let parts: Vec<&Tensor> = earlier.iter().chain([&new]).collect();
                let all = Tensor::cat(&parts, TIME)?;
                Ok(cache.insert(all).clone())
            }
            Self::Preallocated(cache) => {
                cache.append(&new)?;
                Ok(cache.current_data()?.unwrap_or(new))
            }
        }
    }
}
