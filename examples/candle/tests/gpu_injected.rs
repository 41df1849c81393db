//! The workloads on CUDA, built without the guard and judged by `gpu-guard run`, which sees no leak on the heap.
#![cfg(all(not(feature = "guard"), feature = "cuda"))]

mod each;
#[expect(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "its checks are for the program with marks"
)]
mod leaks;

use leaks::program::{self, Ran};
use leaks::{BERT, CHAT, DECODER, FINE_TUNE, LLAMA, Source, assert_blames, line_of};

#[track_caller]
fn assert_exits(arguments: &str, code: i32) -> Ran {
    let ran = program::run_injected(env!("CARGO_BIN_EXE_unmarked"), arguments);
    assert_eq!(ran.code, Some(code), "{}", ran.stderr);
    ran
}

#[track_caller]
fn assert_leaks(arguments: &str, source: Source, code: &str) {
    let report = assert_exits(arguments, 1).stderr;
    program::assert_says(&report, &["a second leaks on cuda:0"]);
    assert_blames(&report, &line_of(source, code));
}

each::test_each! { [#[ignore = "needs a GPU"]] "--cuda"
    a_bert_server_passes: assert_exits("bert", 0);
    bert_keeps_cancelled_replies: assert_leaks("bert --bug cancelled", BERT, "model.forward(");
    a_decoder_passes: assert_exits("decoder", 0);
    a_decoder_never_clears_its_cache: assert_leaks("decoder --bug kv-cache", DECODER, "model.decode(");
    a_chat_server_passes: assert_exits("chat", 0);
    chat_keeps_abandoned_sessions: assert_leaks("chat --bug abandoned", CHAT, "model.forward(");
    chat_keeps_cancelled_replies: assert_leaks("chat --bug cancelled", CHAT, "outbox.insert(");
    fine_tuning_passes: assert_exits("fine-tune", 0);
    fine_tuning_keeps_each_first_loss: assert_leaks("fine-tune --bug first-loss", FINE_TUNE, "encoder.forward(");
    fine_tuning_never_resets_its_metric: assert_leaks("fine-tune --bug metric", FINE_TUNE, "validation_metric.push(");
    a_llama_server_passes: assert_exits("llama-server", 0);
    a_llama_server_keeps_its_logits: assert_leaks("llama-server --bug logits", LLAMA, "step: request");
}
