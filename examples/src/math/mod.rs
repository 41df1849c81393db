//! The five operations that the network needs, on a GPU and on the host. Matrices are row-major.

mod cuda;
mod host;

use gpu_guard::alloc::{Backend, Buffer};

pub use self::cuda::CudaMath;
pub use self::host::HostMath;
use crate::Result;
use crate::gpu::usable_gpu;

/// A buffer where `M` computes.
pub type Tensor<M, T = f32> = Buffer<T, <M as Math>::Backend>;

/// The shape of `c = a · b`, where `c` is `m × n` and the sum runs over `k`.
#[derive(Clone, Copy, Default)]
pub struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// `a` is stored as `k × m`.
    pub transpose_a: bool,
    /// `b` is stored as `n × k`.
    pub transpose_b: bool,
    /// Adds to `c` instead of replacing it.
    pub accumulate: bool,
}

impl Product {
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            ..Self::default()
        }
    }

    fn check(self, a: usize, b: usize, c: usize) {
        let Self { m, n, k, .. } = self;
        assert!(
            a >= m * k && b >= k * n && c >= m * n,
            "a matrix is too small"
        );
    }
}

/// Weights, with their gradient and Adam's running averages. All four have one length.
pub struct Parameter<M: Math> {
    pub value: Tensor<M>,
    pub gradient: Tensor<M>,
    pub mean: Tensor<M>,
    pub square: Tensor<M>,
}

pub trait Math: Sized {
    type Backend: Backend;

    fn backend(&self) -> Self::Backend;

    fn multiply(
        &self,
        shape: Product,
        a: &Tensor<Self>,
        b: &Tensor<Self>,
        c: &mut Tensor<Self>,
    ) -> Result;

    /// Adds `bias` to each row, then raises every value to at least `floor`.
    fn activate(&self, values: &mut Tensor<Self>, bias: &Tensor<Self>, floor: f32) -> Result;

    /// Zeroes the gradient wherever the ReLU's `output` was zero.
    fn relu_backward(&self, gradient: &mut Tensor<Self>, output: &Tensor<Self>) -> Result;

    /// Writes each row's loss, and replaces the logits with the gradient of the mean loss.
    fn cross_entropy(
        &self,
        logits: &mut Tensor<Self>,
        labels: &Tensor<Self, u32>,
        losses: &mut Tensor<Self>,
    ) -> Result;

    /// One update, with decay rates of 0.9 and 0.999.
    fn adam(&self, parameter: &mut Parameter<Self>, rate: f32) -> Result;
}

/// Where an example runs.
pub enum Device {
    Cuda(Box<CudaMath>),
    Host(HostMath),
}

impl Device {
    /// The GPU if there is a usable one, and the host otherwise. It prints which.
    pub fn pick() -> Result<Self> {
        Ok(match usable_gpu() {
            Ok(context) => {
                println!("running on CUDA: {}", context.name()?);
                Self::Cuda(Box::new(CudaMath::new(context.default_stream())?))
            }
            Err(reason) => {
                println!("running on the host back end ({reason})");
                Self::Host(HostMath)
            }
        })
    }
}
