//! With `GPU_GUARD_KEEPERS=1`, each report leads with the line to edit, on a CPU and on a GPU alike.

#[expect(dead_code, reason = "these tests read the report themselves")]
#[path = "../../../support/program.rs"]
mod program;

pub const COLLECTION: &str = "this keeps something from each of";
pub const CHAIN: &str = "in a chain over";

/// Defines a test for each leak. Each gets the attributes, and passes on the options.
macro_rules! tests {
    ($(#[$attribute:meta])* $options:literal) => {
        $crate::each::test_each! { [$(#[$attribute])*] $options
            a_vec: assert_leads("keep --bug vec", "// keeps: vec", COLLECTION);
            a_hash_map: assert_leads("keep --bug hash-map", "// keeps: hash-map", COLLECTION);
            a_btree_map: assert_leads("keep --bug btree-map", "// keeps: btree-map", COLLECTION);
            a_struct_in_nested_collections: assert_leads("keep --bug nested", "// keeps: nested", COLLECTION);
            a_boxed_closure: assert_leads("keep --bug closure", "// keeps: closure", COLLECTION);
            a_channel_that_nobody_reads: assert_leads("keep --bug channel", "// keeps: channel", COLLECTION);
            a_static: assert_leads("keep --bug static", "// keeps: static", COLLECTION);
            another_threads_collection: assert_leads("keep --bug thread", "// keeps: thread", COLLECTION);
            a_running_sum: assert_leads("keep --bug sum", "// keeps: sum", CHAIN);
            a_hidden_state: assert_leads("keep --bug hidden", "// keeps: hidden", CHAIN);
            a_forgotten_loss: assert_leads("keep --bug forget", "let loss =", "this was forgotten");
            a_cycle: assert_leads("keep --bug cycle", "// keeps: cycle", "a reference cycle");
            healthy_training: assert_silent("keep");

            a_pools_free_list: assert_leads("pool", "// keeps: pool", COLLECTION);
            a_pending_list: assert_leads("staging", "// keeps: staging", COLLECTION);
            a_running_mean_of_small_blocks: assert_leads("mean", "// keeps: mean", CHAIN);

            cancelled_replies_beside_a_cache: assert_leads("bert --bug cancelled", "// keeps: cancelled", COLLECTION);
            views: assert_leads("bert --bug views", "// keeps: views", COLLECTION);
            a_vec_of_numbers: assert_leads("bert --bug metrics", "// keeps: metrics", "grew by");
            cancelled_prompts: assert_leads("decoder --bug cancelled", "// keeps: cancelled", COLLECTION);
            a_kv_cache: assert_leads("decoder --bug kv-cache", "// keeps: kv-cache", "grew by");
            abandoned_sessions: assert_leads("chat --bug abandoned", "// keeps: abandoned", COLLECTION);
            each_epochs_first_loss: assert_leads("fine-tune --bug first-loss", "// keeps: first-loss", COLLECTION);
            each_validation_loss: assert_leads("fine-tune --bug validation-loss", "// keeps: validation-loss", COLLECTION);
            a_metric_that_is_never_reset: assert_leads("fine-tune --bug metric", "// keeps: metric", COLLECTION);
            a_healthy_server: assert_silent("bert");
            the_masks_of_quantized_llama: assert_names_the_masks("quantized");
        }
    };
}
pub(crate) use tests;

/// Asserts that the report's first line of source holds `code`, and that no other keeper is named.
#[track_caller]
pub fn assert_leads(arguments: &str, code: &str, label: &str) {
    let report = report(arguments);
    let mut snippet = report.lines().skip_while(|it| !it.contains("-->")).skip(2);
    let is_shown = [code, label].map(|text| snippet.next().is_some_and(|it| it.contains(text)));
    assert!(
        is_shown == [true; 2] && !report.contains("other keepers"),
        "{report}"
    );
}

#[track_caller]
pub fn assert_silent(arguments: &str) {
    assert_eq!(report(arguments).trim(), "== seed 1");
}

/// The cache's growth slows, so a notice is as right as a leak. Either names the library's `insert`.
#[track_caller]
pub fn assert_names_the_masks(arguments: &str) {
    let report = report(arguments);
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    let (_, rest) = words.split_once("keeps something from").expect(&report);
    let (_, rest) = rest.split_once(", at ").expect(&report);
    assert!(
        rest.split(' ')
            .next()
            .unwrap()
            .contains("quantized_llama.rs:553"),
        "{report}"
    );
}

fn report(arguments: &str) -> String {
    let keepers = [("GPU_GUARD_KEEPERS", "1")];
    program::run(env!("CARGO_BIN_EXE_gpu-guard-candle"), arguments, &keepers).stderr
}
