//! A model of one node, which proves that a session's outputs pass through the allocator.

use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::value::Tensor;

/// `y = Neg(x)`, for one float. Each line is a field of ONNX's `ModelProto` or of its graph.
const MODEL: &[u8] = b"\
    \x08\x08\
    \x42\x02\x10\x11\
    \x3a\x32\
        \x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg\
        \x12\x01g\
        \x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01\
        \x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x01";

/// The model, on the CPU and with no threads of its own.
pub(crate) fn session(builder: SessionBuilder) -> ort::Result<Session> {
    let cpu = ort::ep::CPU::default().with_arena_allocator(true).build();
    builder
        .with_no_environment_execution_providers()?
        .with_execution_providers([cpu])?
        .with_independent_thread_pool()?
        .with_intra_threads(1)?
        .commit_from_memory(MODEL)
}

/// Runs the model, and returns the address that its output had.
pub(crate) fn run(mut session: Session) -> ort::Result<usize> {
    let outputs = session.run(ort::inputs![Tensor::from_array(([1], vec![1f32]))?])?;
    let (_, output) = outputs[0].try_extract_tensor::<f32>()?;
    Ok(output.as_ptr().addr())
}
