//! The model, on a thread of its own. It needs no attribute.

use clap::ValueEnum;
use tokio::sync::{mpsc, oneshot};

const WIDTH: usize = 1024;

pub struct Request {
    pub text: String,
    pub reply: oneshot::Sender<[f32; 4]>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Bug {
    /// Keep the activations of some requests for an audit that never comes
    Leak,
}

/// Answers requests until the server has shut down.
pub fn serve(mut requests: mpsc::Receiver<Request>, bug: Option<Bug>) {
    let mut audits = Vec::new();
    while let Some(Request { text, reply }) = requests.blocking_recv() {
        let mut activations = vec![0.0; WIDTH * text.split_whitespace().count().clamp(1, 512)];
        for (position, byte) in text.bytes().enumerate() {
            activations[position % WIDTH] += f32::from(byte);
        }
        // A client that has gone needs no answer.
        let _ = reply.send(std::array::from_fn(|index| activations[index]));
        if bug == Some(Bug::Leak) && fastrand::u8(..10) == 0 {
            audits.push(activations);
        }
    }
}
