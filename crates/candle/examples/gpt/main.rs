//! Trains a small GPT on bytes of text, on the CPU, then writes some. Kill it at any time and start it
//! again: it ends with the same weights, bit for bit.
//!
//! ```sh
//! cargo run --release -p tokenfeed-candle --example gpt -- --help
//! ```

mod args;
mod data;
mod generate;
mod model;
mod optimizer;

use std::process::ExitCode;

use args::Args;
use candle_core::Device;
use model::Gpt;
use optimizer::AdamW;
use tokenfeed::{BoxError, Config, Loader, Result};
use tokenfeed_candle::ToTensors;

fn run(args: &Args) -> Result<(), BoxError> {
    let device = Device::Cpu;
    let (training, held_out) = data::configs(args)?;
    let model = Gpt::new(args, &device)?;
    let optimizer = AdamW::new(model.weights())?;

    let loader = if args.state.is_symlink() || args.state.try_exists()? {
        let (tensors, checkpoint) = tokenfeed_candle::load(&args.state, &device)?;
        let loader = Loader::resume(&training, &checkpoint)?;
        optimizer.restore(&tensors).map_err(|cause| format!("{}: {cause}", args.state.display()))?;
        println!("resumed at step {}", checkpoint.step());
        loader
    } else {
        Loader::open(&training)?
    };
    println!("held-out loss {:.4}", evaluate(&model, &held_out, args, &device)?);

    for batch in loader {
        let batch = batch?;
        let tensors = batch.to_tensors(&device)?;
        let loss = tensors.loss(&model.forward(&tensors.ids)?)?;
        optimizer.step(&loss.backward()?, batch.step(), args.learning_rate)?;

        let done = batch.step() + 1;
        if done % args.save_every == 0 || done == args.steps {
            println!("step {done} loss {:.4}", loss.to_scalar::<f32>()?);
            tokenfeed_candle::save(&args.state, &optimizer.state(), &batch.checkpoint())?;
        }
    }
    println!("held-out loss {:.4}", evaluate(&model, &held_out, args, &device)?);

    let prompt = [data::END].into_iter().chain(args.prompt.bytes().map(u32::from)).collect();
    let tokens = args.sampling.generate(prompt, data::END, args.seed, |tokens| model.next_logits(tokens))?;
    let bytes: Vec<u8> = tokens.into_iter().map(|token| token as u8).collect();
    // A half-trained model writes any byte, and some would drive the terminal.
    let text = String::from_utf8_lossy(&bytes).replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
    println!("---\n{}{text}", args.prompt);
    Ok(())
}

/// The mean loss per held-out token, over about the first `eval_tokens` of them.
fn evaluate(model: &Gpt, config: &Config, args: &Args, device: &Device) -> Result<f64, BoxError> {
    let (mut sum, mut count) = (0.0, 0);
    let steps = (args.eval_tokens as usize).div_ceil(args.batch_size * args.seq_len);
    for batch in Loader::open(config)?.take(steps) {
        let batch = batch?.to_tensors(device)?;
        sum += f64::from(batch.summed_loss(&model.forward(&batch.ids)?)?.to_scalar::<f32>()?);
        count += batch.target_count();
    }
    Ok(sum / count as f64)
}

fn main() -> ExitCode {
    let (status, error) = match Args::parse().map(|args| run(&args)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (1, error),
        Err(error) => (2, error),
    };
    eprintln!("error: {error}");
    ExitCode::from(status)
}
