//! The report as one page that loads nothing and runs no script.

use std::fmt;

use html_escape::encode_quoted_attribute as escape;

use super::report::{Report, Row};
use super::treemap::{self, Rectangle};
use crate::ops::output::{count, counted, percent, size};

/// Its proportions are those of `.map` in the style sheet.
const FRAME: Rectangle = Rectangle { x: 0.0, y: 0.0, width: 240.0, height: 100.0 };
const MAX_TILES: usize = 100;
const MAX_ROWS: usize = 1000;

pub struct Page<'a>(pub &'a Report);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Lapse audit</title>
<style>{}</style>
<h1>Memory by key pattern</h1>
<p class="summary">{}</p>"#,
            include_str!("page.css"),
            report.summary()
        )?;
        if report.bytes > 0 {
            self.map(f)?;
            self.table(f)?;
        }
        report.notes.iter().try_for_each(|note| writeln!(f, r#"<p class="note">{note}</p>"#))?;
        if !report.suggested_rules.is_empty() {
            writeln!(f, "<h2>Suggested rules</h2>\n<pre>{}</pre>", escape(&report.suggested_rules))?;
        }
        writeln!(f, "</html>")
    }
}

struct Tile {
    title: String,
    keys: u64,
    bytes: u64,
    bytes_without_ttl: u64,
}

impl Tile {
    fn of(title: String, rows: &[Row]) -> Self {
        let sum = |figure: fn(&Row) -> u64| rows.iter().map(figure).sum();
        let bytes_without_ttl = sum(|row| row.bytes_without_ttl);
        Self { title, keys: sum(|row| row.keys), bytes: sum(|row| row.bytes), bytes_without_ttl }
    }
}

impl Page<'_> {
    fn map(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (own, rest) = self.0.patterns.split_at(MAX_TILES.min(self.0.patterns.len()));
        let mut tiles: Vec<_> = own.chunks(1).map(|row| Tile::of(row[0].title(), row)).collect();
        tiles.push(Tile::of(counted(rest.len() as u64, "more pattern"), rest));
        tiles.retain(|tile| tile.bytes > 0);
        let places = treemap::layout(&tiles.iter().map(|tile| tile.bytes as f64).collect::<Vec<_>>(), FRAME);
        writeln!(f, r#"<div class="map">"#)?;
        for (index, (tile, place)) in tiles.iter().zip(places).enumerate() {
            let (title, size, keys) = (escape(&tile.title), size(tile.bytes), counted(tile.keys, "key"));
            let share = percent(tile.bytes_without_ttl, tile.bytes);
            writeln!(
                f,
                "<a href=\"#row{index}\" title=\"{title}: {size}, {keys}, {share} never expires\" \
                 style=\"left:{:.3}%;top:{:.3}%;width:{:.3}%;height:{:.3}%;--lasting:{:.1}%\">\
                 <span><b>{title}</b>{size} · {keys}<br>{share} never expires</span></a>",
                100.0 * place.x / FRAME.width,
                100.0 * place.y / FRAME.height,
                100.0 * place.width / FRAME.width,
                100.0 * place.height / FRAME.height,
                100.0 * tile.bytes_without_ttl as f64 / tile.bytes as f64,
            )?;
        }
        writeln!(f, "</div>")?;
        writeln!(f, r#"<p class="legend"><i class="lasting"></i> never expires <i></i> has a TTL</p>"#)
    }

    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "<div class=\"scroll\"><table>\n<tr><th>Pattern<th>Type<th class=n>Keys<th class=n>Memory\
             <th class=n>Keys, no TTL<th class=n>Fields, no TTL<th>Oldest<th>Rule<th>Biggest keys"
        )?;
        for (index, row) in self.0.patterns.iter().take(MAX_ROWS).enumerate() {
            write!(
                f,
                "<tr id=\"row{index}\"><td><code>{}</code><td>{}<td class=n>{}<td class=n>{}<td class=n>{}\
                 <td class=n>{}<td>{}<td><code>{}</code><td><details>",
                escape(&row.title()),
                escape(&row.kind),
                count(row.keys),
                size(row.bytes),
                escape(&percent(row.keys_without_ttl, row.keys)),
                row.fields_cell(),
                row.oldest_date.as_deref().unwrap_or_default(),
                escape(&row.rule_cell()),
            )?;
            for (rank, big) in row.biggest.iter().enumerate() {
                let tag = if rank == 0 { "summary" } else { "div" };
                write!(f, "<{tag}><code>{}</code> {}</{tag}>", escape(&big.key), size(big.bytes))?;
            }
            writeln!(f, "</details>")?;
        }
        writeln!(f, "</table></div>")?;
        match self.0.patterns.len().saturating_sub(MAX_ROWS) {
            0 => Ok(()),
            left => writeln!(f, r#"<p class="note">--json lists {}.</p>"#, counted(left as u64, "more pattern")),
        }
    }
}
