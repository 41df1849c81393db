//! The command line.

use gpu_guard::Rule;
use gpu_guard_candle::mlp::Shape;
use gpu_guard_candle::transformer::CONTEXT;
use pico_args::Arguments;

use crate::command_line::{self, Parsed, has_bug};
use crate::workloads::Workload;

const USAGE: &str = "\
usage: gpu-guard-candle train|generate|WORKLOAD [--cuda] [OPTIONS]

  --cuda               run on the first GPU (needs `--features cuda`)

train: a classifier
  --steps N            the number of steps (default 1000)
  --small              a model that is quick on a CPU
  --rule RULE          `no_growth` (default) or `strict`
  --bug keep-loss      keep every step's loss tensor

generate: text, a token a step
  --steps N            the number of tokens (default and at most 64)
  --training-steps N   how long to train first (default 150)
  --bug concat         concatenate the KV cache at every token

WORKLOAD: a tiny model, most from candle-transformers, under `no_leak`
  bert                 an embedding server; --bug cancelled|views|metrics
  decoder              a T5 server; --bug kv-cache|cancelled|scores
  chat                 a chat server with 8 sessions; --bug abandoned|cancelled|metrics
  busy-chat            the same with 64 sessions
  fine-tune            epochs, validation and checkpoints; --bug first-loss|validation-loss|metric
  llama                one generation, a token a step; --bug logits|kv-cache
  llama-server         a request a step; --bug logits|kv-cache|abandoned
  quantized            a server on quantized_llama, whose mask cache grows
  keep                 training that keeps each loss; --bug vec|hash-map|btree-map|nested|closure|
                       channel|static|thread|sum|hidden|forget|cycle
  pool, staging, mean  a pool that is outgrown, writes that are never submitted, a running mean
  --seeds N            run it N times, with other inputs each time (default 1)";

pub struct Options {
    pub cuda: bool,
    pub command: Command,
}

pub enum Command {
    Train(Training),
    Generate(Generation),
    Workload { workload: Workload, seeds: u64 },
}

pub struct Training {
    pub steps: u64,
    pub shape: Shape,
    pub rule: Rule,
    pub keep_loss: bool,
}

pub struct Generation {
    pub steps: usize,
    pub training_steps: u64,
    pub concatenate: bool,
}

impl Options {
    pub fn from_command_line() -> Self {
        command_line::read(USAGE, Self::parse)
    }

    fn parse(arguments: &mut Arguments) -> Parsed<Self> {
        let cuda = arguments.contains("--cuda");
        if cuda && !cfg!(feature = "cuda") {
            return Err("`--cuda` needs a build with `--features cuda`".into());
        }
        let command = match arguments.subcommand()?.as_deref() {
            Some("train") => Command::Train(Training::parse(arguments)?),
            Some("generate") => Command::Generate(Generation::parse(arguments)?),
            Some(name) => parse_workload(name, arguments)?,
            None => return Err("expected `train`, `generate` or a workload".into()),
        };
        Ok(Self { cuda, command })
    }
}

fn parse_workload(name: &str, arguments: &mut Arguments) -> Parsed<Command> {
    let bug: Option<String> = arguments.opt_value_from_str("--bug")?;
    let workload = Workload::named(name, bug.as_deref()).ok_or_else(|| match &bug {
        Some(bug) if Workload::named(name, None).is_some() => {
            format!("`{name}` has no bug `{bug}`")
        }
        _ => format!("unknown command `{name}`"),
    })?;
    let seeds = arguments.opt_value_from_str("--seeds")?.unwrap_or(1);
    Ok(Command::Workload { workload, seeds })
}

impl Training {
    fn parse(arguments: &mut Arguments) -> Parsed<Self> {
        Ok(Self {
            steps: arguments.opt_value_from_str("--steps")?.unwrap_or(1000),
            shape: if arguments.contains("--small") {
                Shape::SMALL
            } else {
                Shape::FULL
            },
            rule: arguments
                .opt_value_from_str("--rule")?
                .unwrap_or(Rule::NoGrowth),
            keep_loss: has_bug(arguments, "keep-loss")?,
        })
    }
}

impl Generation {
    fn parse(arguments: &mut Arguments) -> Parsed<Self> {
        let steps = arguments.opt_value_from_str("--steps")?.unwrap_or(CONTEXT);
        if steps > CONTEXT {
            return Err(
                format!("`--steps {steps}` exceeds the context of {CONTEXT} tokens").into(),
            );
        }
        Ok(Self {
            steps,
            training_steps: arguments
                .opt_value_from_str("--training-steps")?
                .unwrap_or(150),
            concatenate: has_bug(arguments, "concat")?,
        })
    }
}
