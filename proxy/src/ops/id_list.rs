//! Lists of ad ids as people save them: one per line, or a one-column CSV.
//!
//! A misread id would delete another ad's keys, so a row that could mean two things is refused.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bstr::ByteSlice;
use bytes::Bytes;

use crate::rules::check_id;
use crate::text::Printable;

const MAX_SIZE: u64 = 256 << 20;
const SEPARATORS: &[u8] = b",;\t|";

/// The ids in a file, or on standard input if `path` is `-`, once each and in order. `id_name` is their placeholder.
pub fn read(path: &Path, id_name: &str) -> Result<Vec<Bytes>> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let mut text = Vec::new();
    let mut load = |source: &mut dyn Read| source.take(MAX_SIZE + 1).read_to_end(&mut text);
    let size = if is_stdin { load(&mut io::stdin()) } else { File::open(path).and_then(|mut file| load(&mut file)) };
    ensure!(size.with_context(|| format!("cannot read {name}"))? as u64 <= MAX_SIZE, "{name} is larger than 256 MiB");
    parse(&text, id_name).map_err(|(line, cause)| anyhow!("{name}:{line}: {cause}"))
}

fn parse(text: &[u8], id_name: &str) -> Result<Vec<Bytes>, (usize, String)> {
    let lines = text.lines().flat_map(|line| line.split_str("\r")).zip(1..);
    let mut rows = lines.map(|(line, number)| (trim(line), number)).filter(|(row, _)| !row.is_empty()).peekable();
    let header = rows.next_if(|(row, _)| is_header(row, id_name));
    let (mut ids, mut seen, mut first_line) = (Vec::new(), HashSet::new(), None);
    for (row, number) in rows {
        let id = cell(row).map_err(|cause| (number, format!("\"{}\": {cause}", Printable(row).shortened())))?;
        if !id.is_empty() && seen.insert(id.clone()) {
            first_line.get_or_insert(number);
            ids.push(id);
        }
    }
    match (&ids[..], header, first_line) {
        ([first, rest @ ..], None, Some(line)) if is_word(first) && rest.first().is_some_and(|id| is_number(id)) => {
            let advice = format!("remove it if it is a header, or put the header `{id_name}` above it");
            Err((line, format!("\"{}\" could be a header or an id: {advice}", Printable(first))))
        }
        _ => Ok(ids),
    }
}

/// Drops padding, byte order marks (files get concatenated), and the empty columns that spreadsheets add.
fn trim(line: &[u8]) -> &[u8] {
    let is_padding = |each: char| each.is_whitespace() || each == '\u{feff}';
    line.trim_start_with(is_padding).trim_end_with(|each| is_padding(each) || matches!(each, ',' | ';'))
}

fn is_header(row: &[u8], id_name: &str) -> bool {
    let bare = |text: &[u8]| text.to_ascii_lowercase().into_iter().filter(|byte| !b"\"_- ".contains(byte)).collect();
    let (row, name): (Vec<u8>, Vec<u8>) = (bare(row), bare(id_name.as_bytes()));
    let singular = row.strip_suffix(b"s").unwrap_or(&row);
    row == name || singular == name || singular.strip_prefix(&name[..]).unwrap_or(singular) == b"id"
}

fn cell(row: &[u8]) -> Result<Bytes, String> {
    let quoted = row.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    let id = quoted.map_or(row, |inside| inside.trim());
    let doubt = match quoted {
        _ if id.is_empty() => return Ok(Bytes::new()),
        _ if id.contains(&0) || !id.is_utf8() => "this is not UTF-8; save the file in that encoding",
        _ if is_formatted_number(id) => "a formatted number; save ids as plain digits, or give this one as an argument",
        Some(_) if !id.replace(b"\"\"", b"").contains(&b'"') => "",
        _ if id.find_byteset(SEPARATORS).is_some() => "more than one column; keep only the ids, one per line",
        _ if id.contains(&b'"') || id.starts_with(b"'") => "a stray quote",
        _ if ["#", "`", "sep="].iter().any(|mark| id.starts_with_str(mark)) => {
            "not an id; remove it, or put it in quotes"
        }
        _ if id.fields().nth(1).is_some() => "more than one word; give one id per line, in quotes if it has a space",
        _ if is_float(id) => "a spreadsheet may have rewritten this number; put it in quotes if it is the id",
        _ => "",
    };
    if !doubt.is_empty() {
        return Err(doubt.into());
    }
    check_id(id).map_err(|error| error.to_string())?;
    Ok(id.replace(b"\"\"", b"\"").into())
}

fn is_number(id: &[u8]) -> bool {
    id.iter().all(u8::is_ascii_digit)
}

fn is_word(id: &[u8]) -> bool {
    !id.iter().any(u8::is_ascii_digit)
}

/// `1,001`, or digits of another script.
fn is_formatted_number(id: &[u8]) -> bool {
    let is_grouped = id.contains(&b',') && id.split_str(",").skip(1).all(|group| group.len() == 3);
    id.chars().all(|each| each.is_numeric() || is_grouped && each == ',') && !is_number(id)
}

/// `42.0` or `1.2E+15`, but not the hexadecimal `12e4`.
fn is_float(id: &[u8]) -> bool {
    id.find_byteset(b".+").is_some() && id.to_str().is_ok_and(|text| text.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_a_list_is_saved_does_not_matter() {
        for text in [
            "7\n042",
            "\u{feff}7\r\n\r\n 042\u{a0}\r\n7\r\n",
            "7\r042\r",
            "\"Ad ID\"\n\"7\"\n\"\"\n\"042\"\n",
            "ids;;\n7;;\n;;\n042;;\n",
        ] {
            assert_eq!(parse(text.as_bytes(), "ad").unwrap(), ["7", "042"], "{text:?}");
        }
        assert_eq!(parse(b"ad\nsale\n7\n\"a, \"\"b\"\"\"\n12e4", "ad").unwrap(), ["sale", "7", "a, \"b\"", "12e4"]);
    }

    #[test]
    fn a_row_that_could_mean_two_things_is_blamed_by_line() {
        for (text, line, cause) in [
            (&b"7\n\n8,9"[..], 3, "column"),
            (b"\"7\",\"8\"", 1, "column"),
            (b"7\r\n8 9", 2, "word"),
            (b"7\n1.2E+15", 2, "spreadsheet"),
            (b"7\n\"8", 2, "quote"),
            (b"\ncampaign\n7", 2, "header"),
            (b"\xff\xfe7\0\n\0", 1, "UTF-8"),
            (b"7\n\"1,001\"", 2, "formatted"),
            ("７".as_bytes(), 1, "formatted"),
            (b"sep=,\nad\n7", 1, "not an id"),
            (b"7\n#N/A", 2, "not an id"),
            (b"7\n*", 2, "never patterns"),
            (b"xxx:7", 1, "`:`"),
        ] {
            let error = parse(text, "ad").unwrap_err();
            assert!(error.0 == line && error.1.contains(cause), "{error:?}");
        }
    }
}
