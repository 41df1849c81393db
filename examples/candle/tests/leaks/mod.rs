//! The verdicts of `no_leak` on candle-transformers' models, the same on a CPU and on a GPU.

#[allow(dead_code, reason = "these tests read each seed's output apart")]
#[path = "../../../support/program.rs"]
pub mod program;

use gpu_guard::Size;

const SEEDS: usize = 10;

/// A leak's rate varies with the seed, but stays within this factor of the usual one.
const RATE_SPREAD: f64 = 2.0;

/// A file of `src/workloads`, and its text.
pub type Source = (&'static str, &'static str);
pub const BERT: Source = ("bert.rs", include_str!("../../src/workloads/bert.rs"));
pub const CHAT: Source = ("chat.rs", include_str!("../../src/workloads/chat.rs"));
pub const DECODER: Source = ("decoder.rs", include_str!("../../src/workloads/decoder.rs"));
pub const FINE_TUNE: Source = (
    "fine_tune.rs",
    include_str!("../../src/workloads/fine_tune.rs"),
);
pub const LLAMA: Source = ("llama.rs", include_str!("../../src/workloads/llama.rs"));
pub const QUANTIZED: Source = (
    "quantized.rs",
    include_str!("../../src/workloads/quantized.rs"),
);

/// Defines a test for each workload and bug. Each gets the attributes, and passes on the options.
macro_rules! tests {
    ($(#[$attribute:meta])* $options:literal) => {
        $crate::each::test_each! { [$(#[$attribute])*] $options
            a_bert_server_is_silent: assert_silent("bert");
            bert_keeps_cancelled_replies: assert_leaks("bert --bug cancelled", 1.1, BERT, "model.forward(");
            bert_keeps_views_of_its_outputs: assert_leaks("bert --bug views", 12.0, BERT, "model.forward(");
            bert_extends_its_metrics: assert_leaks("bert --bug metrics", 1.0, BERT, "metrics.extend(");

            a_decoder_is_silent: assert_silent("decoder");
            a_decoder_never_clears_its_cache: assert_leaks("decoder --bug kv-cache", 0.9, DECODER, "model.decode(");
            a_decoder_keeps_cancelled_prompts: assert_leaks("decoder --bug cancelled", 1.2, DECODER, "model.encode(");
            a_decoder_extends_its_scores: assert_leaks("decoder --bug scores", 1.8, DECODER, "scores.extend(");

            a_chat_server_is_silent: assert_silent("chat");
            a_chat_server_with_64_sessions_is_silent: assert_silent("busy-chat");
            chat_keeps_abandoned_sessions: assert_leaks("chat --bug abandoned", 2.0, CHAT, "model.forward(");
            chat_keeps_cancelled_replies: assert_leaks("chat --bug cancelled", 0.55, CHAT, "outbox.insert(");
            chat_extends_its_metrics: assert_leaks("chat --bug metrics", 1.0, CHAT, "metrics.extend(");

            fine_tuning_is_silent: assert_silent("fine-tune");
            fine_tuning_keeps_each_first_loss: assert_leaks("fine-tune --bug first-loss", 21.0, FINE_TUNE, "encoder.forward(");
            fine_tuning_keeps_each_validation_loss: assert_leaks("fine-tune --bug validation-loss", 62.0, FINE_TUNE, "encoder.forward(");
            fine_tuning_never_resets_its_metric: assert_leaks("fine-tune --bug metric", 3.5, FINE_TUNE, "validation_metric.push(");

            one_generation_of_llama_is_a_notice: assert_notes_the_cache("llama");
            llama_keeps_each_tokens_logits: assert_leaks("llama --bug logits", 4.0, LLAMA, "step: token");
            llama_never_clears_its_cache_between_prompts: assert_leaks("llama --bug kv-cache", 1.7, LLAMA, "step: token");
            a_llama_server_is_silent: assert_silent("llama-server");
            a_llama_server_keeps_its_logits: assert_leaks("llama-server --bug logits", 8.0, LLAMA, "step: request");
            a_llama_server_never_clears_its_cache: assert_leaks("llama-server --bug kv-cache", 5.0, LLAMA, "step: request");
            a_llama_server_keeps_abandoned_sessions: assert_leaks("llama-server --bug abandoned", 4.2, LLAMA, "step: request");

            the_masks_of_quantized_llama_are_named: assert_names_the_masks("quantized");
        }
    };
}
pub(crate) use tests;

#[track_caller]
pub fn assert_silent(arguments: &str) {
    assert_eq!(run(arguments).1, [""; SEEDS]);
}

/// Asserts that each seed fails with one leak, of about this rate, at the line that holds `code`.
#[track_caller]
pub fn assert_leaks(arguments: &str, kib_a_step: f64, source: Source, code: &str) {
    let (ran, reports) = run(arguments);
    ran.assert_fails(&[]);
    let line = line_of(source, code);
    for report in reports {
        assert_blames(&report, &line);
        let ratio = rate(&report).expect(&report) / (kib_a_step * 1024.0);
        let is_near = (1.0 / RATE_SPREAD..=RATE_SPREAD).contains(&ratio);
        assert!(is_near, "not about {kib_a_step} KiB a step:\n{report}");
    }
}

/// Asserts that the report has one leak, at that line.
#[track_caller]
pub fn assert_blames(report: &str, line: &str) {
    let mut arrows = report
        .lines()
        .filter(|each| each.trim_start().starts_with("-->"));
    let is_blamed = arrows
        .next()
        .is_some_and(|arrow| arrow.contains(&format!("{line}:")));
    assert!(
        is_blamed && arrows.next().is_none(),
        "not {line} alone:\n{report}"
    );
}

/// Asserts that every seed passes, and that the first says what grew and where. A process prints a notice once.
#[track_caller]
pub fn assert_notes_the_cache(arguments: &str) {
    let (ran, reports) = run(arguments);
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    let line = line_of(LLAMA, "step: token");
    let phrases = ["one generation's KV cache", "candle-transformers", &line];
    program::assert_says(&reports[0], &phrases);
}

/// The cache's growth slows, so a notice is as right as a leak.
#[track_caller]
pub fn assert_names_the_masks(arguments: &str) {
    let line = line_of(QUANTIZED, "model.forward(");
    for report in run(arguments).1 {
        assert!(report.contains(&line), "not {line}:\n{report}");
    }
}

/// Runs every seed, and returns what each printed to stderr.
#[track_caller]
fn run(arguments: &str) -> (program::Ran, Vec<String>) {
    let arguments = format!("{arguments} --seeds {SEEDS}");
    // Unless it is told the number of threads, candle reads /proc/cpuinfo for each product of matrices.
    let threads = [("RAYON_NUM_THREADS", "2")];
    let ran = program::run(env!("CARGO_BIN_EXE_gpu-guard-candle"), &arguments, &threads);
    let after_heading = |text: &str| text.lines().skip(1).collect::<Vec<_>>().join("\n");
    let reports: Vec<_> = ran
        .stderr
        .split("== seed")
        .skip(1)
        .map(after_heading)
        .collect();
    assert_eq!(reports.len(), SEEDS, "{}", ran.stderr);
    (ran, reports)
}

/// The bytes of the first "SIZE a step" in a report.
fn rate(report: &str) -> Option<f64> {
    let (before, _) = report.split_once(" a step")?;
    let mut words = before.split_whitespace().rev();
    let (unit, number) = (words.next()?, words.next()?);
    let size: Size = format!("{number} {unit}").parse().ok()?;
    Some(size.get() as f64)
}

/// `file:line` of the line that holds `code`.
pub fn line_of((name, text): Source, code: &str) -> String {
    let index = text.lines().position(|line| line.contains(code));
    format!("src/workloads/{name}:{}", index.expect(code) + 1)
}
