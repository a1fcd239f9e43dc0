//! The command line.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use lexopt::Arg::{Long, Short};
use lexopt::{Parser, ValueExt};
use tokenfeed::BoxError;

use crate::generate::Sampling;
use crate::model::HEAD_WIDTH;

const HELP: &str = "\
Trains a small GPT on bytes, resuming from --state if that exists, then writes some text.

  --text PATH         a text file, or a folder of them [default: tokenfeed's docs]
  --data PATH         shards of byte tokens instead, as `tokenfeed build` makes them
  --state FILE        model, optimizer and loader [gpt.safetensors]
  --steps N           of the whole run [1000]
  --save-every N      [50]
  --eval-tokens N     the most held-out tokens to evaluate on [16384]
  --workers N         [2]
  --batch-size N      [16]
  --seq-len N         [64]
  --width N           a multiple of 16 [64]
  --layers N          [2]
  --learning-rate X   [0.003]
  --seed N            [0]

  --prompt TEXT       what the text starts with
  --temperature X     0 always takes the likeliest token [0.8]
  --top-k N           draw from the N likeliest tokens; 0 is all [40]
  --top-p X           and of those, from the fewest that reach this probability [0.95]
  --min-length N      tokens before the end token may come [40]
  --max-length N      [400]";

pub struct Args {
    pub text: Option<PathBuf>,
    pub data: Option<PathBuf>,
    pub state: PathBuf,
    pub steps: u64,
    pub save_every: u64,
    pub eval_tokens: u64,
    pub workers: usize,
    pub batch_size: usize,
    pub seq_len: usize,
    pub width: usize,
    pub layers: usize,
    pub learning_rate: f64,
    pub seed: u64,
    pub prompt: String,
    pub sampling: Sampling,
}

impl Args {
    pub fn parse() -> Result<Self, BoxError> {
        let mut args = Self {
            text: None,
            data: None,
            state: "gpt.safetensors".into(),
            steps: 1000,
            save_every: 50,
            eval_tokens: 16384,
            workers: 2,
            batch_size: 16,
            seq_len: 64,
            width: 64,
            layers: 2,
            learning_rate: 0.003,
            seed: 0,
            prompt: String::new(),
            sampling: Sampling { temperature: 0.8, top_k: 40, top_p: 0.95, min_length: 40, max_length: 400 },
        };
        let parser = &mut Parser::from_env();
        while let Some(arg) = parser.next()? {
            let flag = match arg {
                Long("help") | Short('h') => {
                    println!("{HELP}");
                    std::process::exit(0);
                }
                Long(flag) => &*flag.to_owned(),
                _ => return Err(format!("{}; see --help", arg.unexpected()).into()),
            };
            match flag {
                "text" => args.text = Some(parser.value()?.into()),
                "data" => args.data = Some(parser.value()?.into()),
                "state" => args.state = parser.value()?.into(),
                "steps" => args.steps = number(parser, flag, 1..=1 << 32)?,
                "save-every" => args.save_every = number(parser, flag, 1..=1 << 32)?,
                "eval-tokens" => args.eval_tokens = number(parser, flag, 1..=1 << 40)?,
                "workers" => args.workers = number(parser, flag, 0..=1024)?,
                "batch-size" => args.batch_size = number(parser, flag, 1..=4096)?,
                "seq-len" => args.seq_len = number(parser, flag, 1..=4096)?,
                "width" => args.width = number(parser, flag, HEAD_WIDTH..=1024)?,
                "layers" => args.layers = number(parser, flag, 1..=24)?,
                "learning-rate" => args.learning_rate = number(parser, flag, 0.0..=1.0)?,
                "seed" => args.seed = number(parser, flag, 0..=u64::MAX)?,
                "prompt" => args.prompt = parser.value()?.string()?,
                "temperature" => args.sampling.temperature = number(parser, flag, 0.0..=100.0)?,
                "top-k" => args.sampling.top_k = number(parser, flag, 0..=1 << 20)?,
                "top-p" => args.sampling.top_p = number(parser, flag, 0.0..=1.0)?,
                "min-length" => args.sampling.min_length = number(parser, flag, 0..=1 << 20)?,
                "max-length" => args.sampling.max_length = number(parser, flag, 0..=1 << 20)?,
                _ => return Err(format!("--{flag} is not known; see --help").into()),
            }
        }
        if !args.width.is_multiple_of(HEAD_WIDTH) {
            return Err(format!("--width is {}; give a multiple of {HEAD_WIDTH}", args.width).into());
        }
        if args.text.is_some() && args.data.is_some() {
            return Err("--text and --data both name the data; give one".into());
        }
        Ok(args)
    }
}

fn number<T>(parser: &mut Parser, flag: &str, allowed: RangeInclusive<T>) -> Result<T, BoxError>
where
    T: FromStr + PartialOrd + Debug,
{
    let text = parser.value()?.string()?;
    let value = text.parse().ok().filter(|value| allowed.contains(value));
    value.ok_or_else(|| format!("--{flag} is {text:?}; give a number in {allowed:?}").into())
}
