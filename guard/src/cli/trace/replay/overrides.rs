//! The command line's options for judging a trace anew.

use crate::model::{Rule, Size, Spike};

/// Options that replace the recorded ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Overrides {
    /// Judge under this rule instead: strict, no_growth or no_leak
    #[arg(long)]
    pub rule: Option<Rule>,

    /// Judge after this many warm-up steps instead
    #[arg(long, value_name = "STEPS")]
    pub warmup: Option<u64>,

    /// Judge with this threshold instead, such as "256 KiB"
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub threshold: Option<Size>,

    /// Judge with this headroom for spikes instead: a size, or off
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub spike: Option<Spike>,

    /// Let no_leak fail from this step on, and not only at the end
    #[arg(long, value_name = "STEPS")]
    pub patience: Option<u64>,

    /// Judge with this limit on the bytes in use instead, such as "20 GiB"
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub peak: Option<Size>,
}
