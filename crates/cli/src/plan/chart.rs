//! Draws a plan as an SVG: each source's share, stacked, over the tokens of the run.

use std::fmt::{self, Write};

use tokenfeed::report::Plan;

use crate::output::{plain, rounded};

/// Told apart with any kind of colour blindness. The last is for all the smaller sources together.
const COLOURS: [&str; 10] = [
    "#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933", "#882255",
    "#bbbbbb",
];
const LEFT: f64 = 60.0;
const TOP: f64 = 50.0;
const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 300.0;

/// A band of the chart: its label, and the sources in it.
fn bands(plan: &Plan) -> Vec<(String, Vec<usize>)> {
    let mut largest_first: Vec<_> = (0..plan.sources.len()).collect();
    largest_first.sort_by_key(|&i| std::cmp::Reverse(plan.sources[i].samples));
    let rest = largest_first.split_off(largest_first.len().min(COLOURS.len() - 1));
    let band = |i: usize| {
        let source = &plan.sources[i];
        let short: String = source.name.chars().take(28).collect();
        let more = if short.len() < source.name.len() { "…" } else { "" };
        (format!("{short}{more}: {}, {:.2} epochs", rounded(source.tokens as f64), source.epochs), vec![i])
    };
    largest_first
        .into_iter()
        .map(band)
        .chain((!rest.is_empty()).then(|| (format!("{} more", rest.len()), rest)))
        .collect()
}

fn escape(text: &str) -> String {
    plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub fn draw(plan: &Plan) -> Result<String, fmt::Error> {
    let mut svg = String::new();
    let (bands, bottom) = (bands(plan), TOP + HEIGHT);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="410" viewBox="0 0 1000 410" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="1000" height="410" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="{LEFT}" y="30" font-size="17">Share of the samples, over {} tokens</text>"#,
        rounded(plan.tokens as f64)
    )?;

    let x = |token: u64| LEFT + WIDTH * token as f64 / plan.tokens.max(1) as f64;
    for stage in &plan.stages {
        let (left, width, mut top) = (x(stage.from_token), x(stage.to_token) - x(stage.from_token), TOP);
        let total = stage.samples.iter().sum::<u64>().max(1) as f64;
        for ((_, sources), colour) in bands.iter().zip(COLOURS) {
            let height = HEIGHT * sources.iter().map(|&i| stage.samples[i]).sum::<u64>() as f64 / total;
            writeln!(
                svg,
                r#"<rect x="{left:.2}" y="{top:.2}" width="{width:.2}" height="{height:.2}" fill="{colour}"/>"#
            )?;
            top += height;
        }
    }
    for quarter in (0..=4).map(|i| f64::from(i) / 4.0) {
        let (x, y, tokens) =
            (LEFT + WIDTH * quarter, bottom - HEIGHT * quarter, rounded(plan.tokens as f64 * quarter));
        writeln!(svg, r#"<path d="M{x} {bottom}v5M{LEFT} {y}h-5" stroke="black"/>"#)?;
        writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{tokens}</text>"#, bottom + 20.0)?;
        writeln!(
            svg,
            r#"<text x="{}" y="{}" text-anchor="end">{}%</text>"#,
            LEFT - 8.0,
            y + 4.0,
            100.0 * quarter
        )?;
    }
    writeln!(
        svg,
        r#"<text x="{}" y="{}" text-anchor="middle">tokens</text>"#,
        LEFT + WIDTH / 2.0,
        bottom + 44.0
    )?;
    for (i, ((label, _), colour)) in bands.iter().zip(COLOURS).enumerate() {
        let (x, y) = (LEFT + WIDTH + 20.0, TOP + 24.0 * i as f64);
        writeln!(svg, r#"<rect x="{x}" y="{y}" width="14" height="14" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="{}">{}</text>"#, x + 20.0, y + 12.0, escape(label))?;
    }
    Ok(svg + "</svg>\n")
}
