//! Fine-tunes a Llama-style model on chats with LoRA, on the CPU. Kill it at any time and start it again: it ends with the
//! same weights, bit for bit.
//!
//! ```sh
//! cargo run --release -p tokenfeed-candle --example finetune -- MODEL CHATS OUT
//! ```

mod llama;
#[path = "../gpt/optimizer.rs"]
mod optimizer;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use candle_core::backprop::GradStore;
use candle_core::{Device, safetensors};
use lexopt::{Arg, ValueExt};
use llama::Llama;
use optimizer::AdamW;
use tokenfeed::build::{BuildOptions, Builder, ChatOptions, Tokenizer};
use tokenfeed::{BoxError, Config, Extra, Layout, Loader, Tail};
use tokenfeed_candle::ToTensors;

const USAGE: &str = "usage: finetune MODEL CHATS OUT [--learning-rate X] [--lora-rank N] [--KEY VALUE]...

MODEL is a folder with a Llama's files from Hugging Face, and CHATS a file of chats. OUT gets the shards, the state of the
run, and the tuned model. KEY is any setting of the loader, such as seq-len, batch-size, global-batch-size or epochs.";

fn run() -> Result<(), BoxError> {
    let config = Config::builder().layout(Layout::BestFit).extras([Extra::PositionIds]).tail(Tail::Pad);
    let mut config = config.seq_len(512).global_batch_size(4).epochs(1).build();
    let (mut learning_rate, mut rank, mut paths) = (5e-4, 8, Vec::<PathBuf>::new());
    let mut parser = lexopt::Parser::from_env();
    while let Some(arg) = parser.next()? {
        match arg {
            Arg::Value(path) => paths.push(path.into()),
            Arg::Long("learning-rate") => learning_rate = parser.value()?.parse()?,
            Arg::Long("lora-rank") => rank = parser.value()?.parse::<std::num::NonZeroU8>()?.get().into(),
            Arg::Long("help") | Arg::Short(_) => return Err(USAGE.into()),
            Arg::Long(key) => config.set(&key.replace('-', "_"), &parser.value()?.string()?)?,
        }
    }
    let [folder, chats, out] = &paths[..] else { return Err(USAGE.into()) };
    let (device, shards, state) = (Device::Cpu, out.join("shards"), out.join("state.safetensors"));
    let model =
        Llama::load(folder, rank, &device).map_err(|cause| format!("{}: {cause}", folder.display()))?;
    let optimizer = AdamW::new(&model.adapters)?;

    // The model's own template renders the chats, and only the assistant's turns are trained on.
    if !shards.join("tokenfeed.json").exists() {
        let mut options = BuildOptions::default();
        (options.tokenizer, options.chat) =
            (Some(Tokenizer::load(&folder.to_string_lossy())?), Some(ChatOptions::default()));
        let summary = Builder::new(&shards, &options).files(&[chats])?;
        summary.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    }
    config.set("path", "shards")?;
    (config.sources[0].base_dir, config.vocab_size) = (Some(out.clone()), Some(model.sizes.vocab_size));

    let mut loader = if state.try_exists()? {
        let (tensors, checkpoint) = tokenfeed_candle::load(&state, &device)?;
        optimizer.restore(&tensors).map_err(|cause| format!("{}: {cause}", state.display()))?;
        println!("resumed at step {}", checkpoint.step());
        Loader::resume(&config, &checkpoint)?
    } else {
        Loader::open(&config)?
    };
    loader.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));

    for update in loader.updates() {
        let update = update?;
        let (mut mean_loss, mut sum) = (0.0, None::<GradStore>);
        for batch in &update {
            let batch = batch.to_tensors(&device)?;
            // Dividing by the whole update's count gives every target the same weight.
            let loss = (batch.summed_loss(&model.forward(&batch)?)? / update.target_count().max(1) as f64)?;
            mean_loss += loss.to_scalar::<f32>()?;
            let mut gradients = loss.backward()?;
            for weight in model.adapters.values() {
                if let Some((earlier, own)) =
                    sum.as_ref().and_then(|sum| sum.get(weight)).zip(gradients.get(weight))
                {
                    gradients.insert(weight, (earlier + own)?);
                }
            }
            sum = Some(gradients);
        }
        optimizer.step(&sum.expect("an update has a batch"), update.update(), learning_rate)?;
        println!("update {} loss {mean_loss:.6} targets {}", update.update(), update.target_count());
        tokenfeed_candle::save(&state, &optimizer.state(), &update.checkpoint())?;
    }

    let tuned = out.join("model");
    fs::create_dir_all(&tuned)?;
    for name in [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
    ] {
        if folder.join(name).exists() {
            fs::write(tuned.join(name), fs::read(folder.join(name))?)?;
        }
    }
    safetensors::save(&model.merged()?, tuned.join("model.safetensors"))?;
    println!("the tuned model is in {}", tuned.display());
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
