//! Draws a plan as an SVG: each source's share, stacked, over the tokens of the run.

use std::fmt::{self, Write};

use tokenfeed::report::Plan;

use super::marks::{self, Mark};
use crate::output::{plain, rounded};

/// These can be told apart with any kind of colour blindness. The last is for all the smaller sources
/// together.
const COLOURS: [&str; 10] = [
    "#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#117733", "#aa4499", "#999933", "#882255",
    "#bbbbbb",
];
/// The position and the size of the plotted area, in pixels.
const LEFT: f64 = 60.0;
const TOP: f64 = 50.0;
const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 300.0;
const BOTTOM: f64 = TOP + HEIGHT;
/// A longer name is cut short in the legend.
const MAX_NAME_CHARS: usize = 28;
/// Marks are listed below the axis, from this height on. Any more than the limit get a line, but no number.
const MARKS_TOP: f64 = 410.0;
const LINE_HEIGHT: f64 = 20.0;
const MAX_LISTED_MARKS: usize = 20;

/// One colour of the chart.
struct Band {
    label: String,
    /// Indexes into the plan's sources.
    sources: Vec<usize>,
}

pub fn draw(plan: &Plan) -> Result<String, fmt::Error> {
    let (mut svg, marks) = (String::new(), marks::of(plan));
    let height = MARKS_TOP + LINE_HEIGHT * marks.len().min(MAX_LISTED_MARKS) as f64;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="{height}" viewBox="0 0 1000 {height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="1000" height="{height}" fill="white"/>"#)?;
    let title = format!("Share of the rows, over {} tokens", rounded(plan.tokens as f64));
    writeln!(svg, r#"<text x="{LEFT}" y="24" font-size="17">{title}</text>"#)?;
    let bands = bands(plan);
    draw_stages(&mut svg, plan, &bands)?;
    draw_axes(&mut svg, plan.tokens)?;
    draw_legend(&mut svg, &bands)?;
    draw_marks(&mut svg, plan, &marks)?;
    Ok(svg + "</svg>\n")
}

/// A band for each of the largest sources, and one for all the others.
fn bands(plan: &Plan) -> Vec<Band> {
    let mut largest: Vec<_> = (0..plan.sources.len()).collect();
    largest.sort_by_key(|&i| std::cmp::Reverse(plan.sources[i].samples));
    let others = largest.split_off(largest.len().min(COLOURS.len() - 1));
    let mut bands = Vec::new();
    for i in largest {
        let source = &plan.sources[i];
        let name: String = source.name.chars().take(MAX_NAME_CHARS).collect();
        let ellipsis = if name.len() < source.name.len() { "…" } else { "" };
        let label =
            format!("{name}{ellipsis}: {}, {:.2} epochs", rounded(source.tokens as f64), source.epochs);
        bands.push(Band { label, sources: vec![i] });
    }
    if !others.is_empty() {
        bands.push(Band { label: format!("{} more", others.len()), sources: others });
    }
    bands
}

fn x_of(token: u64, plan: &Plan) -> f64 {
    LEFT + WIDTH * token as f64 / plan.tokens.max(1) as f64
}

/// Draws each stage as a stack with a strip for each band. In a ramp, the strips have sloping edges.
fn draw_stages(svg: &mut String, plan: &Plan, bands: &[Band]) -> fmt::Result {
    for stage in &plan.stages {
        let [left, right] = [stage.from_token, stage.to_token].map(|token| x_of(token, plan));
        let total = stage.samples.iter().sum::<u64>().max(1) as f64;
        let even: Vec<_> = stage.samples.iter().map(|&rows| rows as f64 / total).collect();
        let shares = stage.ramp.as_ref().map_or([&even, &even], |ramp| [&ramp.from, &ramp.to]);
        let mut top = [TOP; 2];
        for (band, colour) in bands.iter().zip(COLOURS) {
            let bottom = [0, 1]
                .map(|end| top[end] + HEIGHT * band.sources.iter().map(|&i| shares[end][i]).sum::<f64>());
            let corners = [(left, top[0]), (right, top[1]), (right, bottom[1]), (left, bottom[0])];
            let points = corners.map(|(x, y)| format!("{x:.2},{y:.2}")).join(" ");
            writeln!(svg, r#"<polygon points="{points}" fill="{colour}"/>"#)?;
            top = bottom;
        }
    }
    Ok(())
}

/// Draws a numbered line for each mark, and lists what the numbers mean.
fn draw_marks(svg: &mut String, plan: &Plan, marks: &[Mark]) -> fmt::Result {
    for (i, mark) in marks.iter().enumerate() {
        let x = x_of(mark.token, plan).round();
        writeln!(svg, r#"<path d="M{x} {}V{BOTTOM}" stroke="black" stroke-dasharray="4 3"/>"#, TOP - 4.0)?;
        if i < MAX_LISTED_MARKS {
            draw_label(svg, (x, TOP - 7.0), "middle", &(i + 1).to_string())?;
            let text = format!("{}. At {} tokens: {}", i + 1, rounded(mark.token as f64), escape(&mark.text));
            draw_label(svg, (LEFT, MARKS_TOP + LINE_HEIGHT * (i as f64 + 0.5)), "start", &text)?;
        }
    }
    Ok(())
}

/// Marks and labels each quarter of both axes.
fn draw_axes(svg: &mut String, tokens: u64) -> fmt::Result {
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let (x, y) = (LEFT + WIDTH * share, BOTTOM - HEIGHT * share);
        writeln!(svg, r#"<path d="M{x} {BOTTOM}v5M{LEFT} {y}h-5" stroke="black"/>"#)?;
        draw_label(svg, (x, BOTTOM + 20.0), "middle", &rounded(tokens as f64 * share))?;
        draw_label(svg, (LEFT - 8.0, y + 4.0), "end", &format!("{}%", 100.0 * share))?;
    }
    draw_label(svg, (LEFT + WIDTH / 2.0, BOTTOM + 44.0), "middle", "tokens")
}

fn draw_label(svg: &mut String, (x, y): (f64, f64), anchor: &str, text: &str) -> fmt::Result {
    writeln!(svg, r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
}

fn draw_legend(svg: &mut String, bands: &[Band]) -> fmt::Result {
    for (i, (band, colour)) in bands.iter().zip(COLOURS).enumerate() {
        let (x, y) = (LEFT + WIDTH + 20.0, TOP + 24.0 * i as f64);
        writeln!(svg, r#"<rect x="{x}" y="{y}" width="14" height="14" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="{}">{}</text>"#, x + 20.0, y + 12.0, escape(&band.label))?;
    }
    Ok(())
}

/// Makes a source's name safe as the text of an XML element. XML also forbids U+FFFE and U+FFFF.
fn escape(text: &str) -> String {
    plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
