//! The race as a picture: for each shape, a bar for us and a dot for each peer.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::matmul::Outcome;

const OURS: RGBColor = RGBColor(158, 202, 225);
const PEERS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(0, 0, 0),
    RGBColor(140, 140, 140),
];

pub fn draw(path: &Path, outcomes: &[Outcome], threads: usize) -> anyhow::Result<()> {
    let rows = outcomes.len() as f64;
    let fastest =
        outcomes.iter().flat_map(|outcome| &outcome.speeds).fold(0.0, |most, it| it.1.max(most));
    let root = SVGBackend::new(path, (860, 70 + 20 * outcomes.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&root)
        .margin(10)
        .margin_left(170)
        .x_label_area_size(40)
        .build_cartesian_2d(0.0..fastest * 1.3, 0.0..rows)?;
    let font = ("sans-serif", 15);
    let title = format!("GFLOP/s on {threads} thread{}", if threads == 1 { "" } else { "s" });
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh()
        .max_light_lines(0)
        .label_style(font)
        .x_label_formatter(&|x| format!("{x}"))
        .x_desc(title)
        .draw()?;

    let middles =
        || outcomes.iter().enumerate().map(|(row, outcome)| (rows - row as f64 - 0.5, outcome));
    for (y, outcome) in middles() {
        let (x, y) = chart.backend_coord(&(0.0, y));
        let style = TextStyle::from(font).pos(Pos::new(HPos::Right, VPos::Center));
        root.draw_text(&outcome.shape.to_string(), &style, (x - 6, y))?;
    }
    let bar = |(y, outcome): (f64, &Outcome)| {
        Rectangle::new([(0.0, y - 0.38), (outcome.speeds[0].1, y + 0.38)], OURS.filled())
    };
    let swatch = |(x, y)| Rectangle::new([(x, y - 6), (x + 16, y + 6)], OURS.filled());
    chart.draw_series(middles().map(bar))?.label("unsnag").legend(swatch);
    for ((name, _), colour) in outcomes[0].speeds[1..].iter().zip(PEERS.into_iter().cycle()) {
        let dot = |(y, outcome): (f64, &Outcome)| {
            let (_, speed) = outcome.speeds.iter().find(|(other, _)| other == name)?;
            Some(Circle::new((*speed, y), 3, colour.filled()))
        };
        let swatch = move |(x, y)| Circle::new((x + 8, y), 3, colour.filled());
        chart.draw_series(middles().filter_map(dot))?.label(name).legend(swatch);
    }
    let mut legend = chart.configure_series_labels();
    legend
        .label_font(font)
        .background_style(WHITE)
        .position(SeriesLabelPosition::UpperRight)
        .draw()?;
    Ok(root.present()?)
}
