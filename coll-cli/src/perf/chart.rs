//! Draws results as SVG: a panel for each call, with its median time against its size.

use coll_core::status::printable;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::results::{Results, Row};
use super::sizes;

const PANEL: (u32, u32) = (400, 280);
const COLUMNS: usize = 3;
const LINE_HEIGHT: u32 = 22;
const FONT: &str = "sans-serif";
/// People who are colour-blind can tell these apart.
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// One or two runs, each with its name.
pub(super) fn draw(runs: &[(&str, &Results)]) -> String {
    let mut svg = String::new();
    draw_panels(&mut svg, runs).expect("drawing into a string cannot fail");
    svg
}

fn draw_panels(svg: &mut String, runs: &[(&str, &Results)]) -> Drawn {
    let mut titles = Vec::new();
    for title in runs.iter().flat_map(|(_, results)| &results.rows).map(Row::title) {
        if !titles.contains(&title) {
            titles.push(title);
        }
    }
    let (rows, columns) = (titles.len().div_ceil(COLUMNS).max(1), titles.len().clamp(2, COLUMNS));
    let head = LINE_HEIGHT * (runs.len() as u32 + 1);
    let size = (PANEL.0 * columns as u32, head + PANEL.1 * rows as u32);
    let whole = SVGBackend::with_string(svg, size).into_drawing_area();
    whole.fill(&WHITE)?;
    let (legend, grid) = whole.split_vertically(head);
    for (line, ((name, results), colour)) in runs.iter().zip(COLOURS).enumerate() {
        let facts = ["host", "processor"].map(|key| results.machine.get(key)?.as_str());
        let facts = String::from_iter(facts.iter().flatten().map(|fact| format!(", {fact}")));
        let text = format!("{name}: coll {}{facts}", results.version);
        let at = (12, 12 + LINE_HEIGHT as i32 * line as i32);
        legend.draw_text(&printable(&text), &(FONT, 17).into_font().color(&colour), at)?;
    }
    for (area, wanted) in grid.split_evenly((rows, columns)).iter().zip(&titles) {
        let lines = runs.iter().map(|(_, results)| {
            let rows = results.rows.iter().filter(|row| row.title() == *wanted);
            let mut points = Vec::from_iter(rows.map(point));
            points.sort_by_key(|&(bytes, _)| bytes);
            points
        });
        draw_panel(area, wanted, &Vec::from_iter(lines))?;
    }
    whole.present()
}

/// Logarithmic axes have no zero.
fn point(row: &Row) -> (u64, f64) {
    (row.bytes.clamp(1, 1 << 50), row.median_us.clamp(1e-3, 1e12))
}

fn draw_panel(area: &Area<'_>, title: &str, lines: &[Vec<(u64, f64)>]) -> Drawn {
    let place = |&(bytes, time): &(u64, f64)| ((bytes as f64).log2(), time.log10());
    let lines = Vec::from_iter(lines.iter().map(|line| Vec::from_iter(line.iter().map(place))));
    let axis = |coordinate: fn(&(f64, f64)) -> f64, most_marks: usize| {
        let all = || lines.iter().flatten().map(coordinate);
        let (low, high) = (all().fold(f64::MAX, f64::min), all().fold(f64::MIN, f64::max));
        let (low, high) = (low.floor() as i32, high.ceil() as i32);
        let step = ((high - low + 1) as usize).div_ceil(most_marks);
        let marks = (low..=high).step_by(step).map(f64::from);
        (f64::from(low) - 0.1..f64::from(high) + 0.1, Vec::from_iter(marks))
    };
    let ((across, sizes), (up, times)) = (axis(|point| point.0, 6), axis(|point| point.1, 8));
    let has_sizes = sizes != [0.0];
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 17))
        .margin(10)
        .margin_right(28)
        .x_label_area_size(24)
        .y_label_area_size(58)
        .build_cartesian_2d(Marked(across.into(), sizes), Marked(up.into(), times))?;
    chart
        .configure_mesh()
        .label_style((FONT, 14))
        .x_label_formatter(&|&power| match has_sizes {
            true => sizes::exactly(1 << power as u32),
            false => String::new(),
        })
        .y_label_formatter(&|&power| match power as i32 {
            power @ ..3 => format!("{} µs", 10_f64.powi(power)),
            power @ ..6 => format!("{} ms", 10_f64.powi(power - 3)),
            power => format!("{} s", 10_f64.powi(power - 6)),
        })
        .draw()?;
    for (line, colour) in lines.into_iter().zip(COLOURS) {
        chart.draw_series(LineSeries::new(line, colour.filled().stroke_width(2)).point_size(2))?;
    }
    Ok(())
}

/// A linear axis with marks at the given values, which are whole powers here.
struct Marked(plotters::coord::types::RangedCoordf64, Vec<f64>);

impl Ranged for Marked {
    type FormatOption = plotters::coord::ranged1d::DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        self.0.map(value, limit)
    }

    fn key_points<Hint: plotters::coord::ranged1d::KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.1.clone()
    }

    fn range(&self) -> std::ops::Range<f64> {
        self.0.range()
    }
}
