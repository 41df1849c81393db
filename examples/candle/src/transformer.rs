//! A decoder-only transformer over ASCII.

use candle_core::{D, Module, Result, Tensor};
use candle_nn::{Embedding, Init, Linear, VarBuilder, embedding, linear, ops};

use crate::cache::KvCache;

/// The longest sequence.
pub const CONTEXT: usize = 64;
pub const LAYERS: usize = 2;
const VOCABULARY: usize = 128;
const WIDTH: usize = 64;
const HEADS: usize = 4;
const HEAD: usize = WIDTH / HEADS;

pub struct Transformer {
    tokens: Embedding,
    positions: Tensor,
    /// What to add to attention scores so that no token sees a later one.
    mask: Tensor,
    layers: Vec<Layer>,
    output: Linear,
}

impl Transformer {
    pub fn new(weights: VarBuilder) -> Result<Self> {
        let noise = Init::Randn {
            mean: 0.,
            stdev: 1.,
        };
        let mask = (0..CONTEXT * CONTEXT).map(|at| match at % CONTEXT > at / CONTEXT {
            true => f32::NEG_INFINITY,
            false => 0.,
        });
        let layers = (0..LAYERS).map(|number| Layer::new(weights.pp(number)));
        Ok(Self {
            tokens: embedding(VOCABULARY, WIDTH, weights.pp("tokens"))?,
            positions: weights.get_with_hints((CONTEXT, WIDTH), "positions", noise)?,
            mask: Tensor::from_iter(mask, weights.device())?.reshape((CONTEXT, CONTEXT))?,
            layers: layers.collect::<Result<_>>()?,
            output: linear(WIDTH, VOCABULARY, weights.pp("output"))?,
        })
    }

    /// The logits that follow each of `tokens`, which is `(sequence, time)`. `caches` hold the `past`
    /// tokens before those.
    pub fn forward(
        &self,
        tokens: &Tensor,
        past: usize,
        caches: &mut [KvCache; LAYERS],
    ) -> Result<Tensor> {
        let time = tokens.dim(1)?;
        let positions = self.positions.narrow(0, past, time)?;
        let mask = self.mask.narrow(0, past, time)?.narrow(1, 0, past + time)?;
        let mut x = self.tokens.forward(tokens)?.broadcast_add(&positions)?;
        for (layer, cache) in self.layers.iter().zip(caches) {
            x = layer.forward(&x, &mask, cache)?;
        }
        self.output.forward(&normalise(&x)?)
    }
}

struct Layer {
    query: Linear,
    key_value: Linear,
    merge: Linear,
    expand: Linear,
    contract: Linear,
}

impl Layer {
    fn new(weights: VarBuilder) -> Result<Self> {
        Ok(Self {
            query: linear(WIDTH, WIDTH, weights.pp("query"))?,
            key_value: linear(WIDTH, 2 * WIDTH, weights.pp("key_value"))?,
            merge: linear(WIDTH, WIDTH, weights.pp("merge"))?,
            expand: linear(WIDTH, 2 * WIDTH, weights.pp("expand"))?,
            contract: linear(2 * WIDTH, WIDTH, weights.pp("contract"))?,
        })
    }

    fn forward(&self, x: &Tensor, mask: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let x = (x + self.attend(&normalise(x)?, mask, cache)?)?;
        let hidden = self.expand.forward(&normalise(&x)?)?.relu()?;
        x + self.contract.forward(&hidden)?
    }

    fn attend(&self, x: &Tensor, mask: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let (sequences, time, _) = x.dims3()?;
        let split_heads = |x: Tensor| {
            let parts = x.dim(D::Minus1)? / WIDTH;
            x.reshape((sequences, time, parts, HEADS, HEAD))?
                .permute((2, 0, 3, 1, 4))?
                .reshape((parts, sequences * HEADS, time, HEAD))
        };
        let queries = split_heads(self.query.forward(x)?)?.squeeze(0)?;
        let remembered = cache.append(split_heads(self.key_value.forward(x)?)?)?;
        // These are views. `get` would copy out of a preallocated cache, more at each token.
        let keys = remembered.narrow(0, 0, 1)?.squeeze(0)?;
        let values = remembered.narrow(0, 1, 1)?.squeeze(0)?;
        let scores = (queries.matmul(&keys.t()?)? / (HEAD as f64).sqrt())?;
        let heads = ops::softmax(&scores.broadcast_add(mask)?, D::Minus1)?.matmul(&values)?;
        let merged = heads
            .reshape((sequences, HEADS, time, HEAD))?
            .transpose(1, 2)?;
        self.merge.forward(&merged.reshape(x.shape())?)
    }
}

/// Divides each token's features by their root mean square.
fn normalise(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.mean_keepdim(D::Minus1)? + 1e-5)?.sqrt()?)
}

#[cfg(test)]
mod tests {
    use candle_core::{DType, Device};
    use candle_nn::VarMap;

    use super::*;

    #[test]
    fn either_cache_gives_the_logits_of_a_whole_pass() -> Result<()> {
        let device = Device::Cpu;
        let model = Transformer::new(VarBuilder::from_varmap(&VarMap::new(), DType::F32, &device))?;
        let tokens = Tensor::new(&[*b"a tide", *b"a boat"], &device)?;
        let whole = model.forward(
            &tokens,
            0,
            &mut std::array::from_fn(|_| KvCache::concatenated()),
        )?;
        for cache in [KvCache::concatenated, || KvCache::preallocated(CONTEXT)] {
            let mut caches = std::array::from_fn(|_| cache());
            for past in 0..tokens.dim(1)? {
                let logits = model.forward(&tokens.narrow(1, past, 1)?, past, &mut caches)?;
                let error = (logits - whole.narrow(1, past, 1)?)?.abs()?.max_all()?;
                assert!(error.to_scalar::<f32>()? < 1e-3, "token {past}: {error}");
            }
        }
        Ok(())
    }
}
