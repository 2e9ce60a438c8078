//! Masks secret values in a report as it is streamed. cTrader writes every parameter's value into its reports.

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use cfleet_api_types::MASK;
use cfleet_types::Secret;
use rust_decimal::Decimal;

/// A shorter value could be a part of any word.
const SHORTEST_MASKED_ANYWHERE: usize = 6;

/// Replaces secrets in a text that arrives in pieces.
pub struct Masker {
    spellings: AhoCorasick,
    /// What each spelling is replaced with.
    masks: Vec<String>,
    /// The end of the text so far, which may be the start of a secret.
    pending: Vec<u8>,
}

impl Masker {
    /// A number or a short value is masked only where it is a whole JSON string, so that no figure is spoiled.
    pub fn new(secrets: &[Secret]) -> Result<Self, BuildError> {
        let mut replacements = Vec::new();
        for secret in secrets.iter().map(Secret::expose).filter(|secret| !secret.is_empty()) {
            let is_distinctive =
                secret.len() >= SHORTEST_MASKED_ANYWHERE && secret.parse::<Decimal>().is_err();
            let quote = if is_distinctive { "" } else { "\"" };
            let quoted = |text: &str| format!("{quote}{text}{quote}");
            replacements.extend(spellings(secret).map(|spelling| (quoted(&spelling), quoted(MASK))));
        }
        let (spellings, masks): (Vec<_>, Vec<_>) = replacements.into_iter().unzip();
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).ascii_case_insensitive(true);
        Ok(Self { spellings: builder.build(spellings)?, masks, pending: Vec::new() })
    }

    /// Takes the next piece, and returns as much of the text as is certain by now.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.pending.extend(piece);
        self.take(self.pending.len().saturating_sub(self.spellings.max_pattern_len()))
    }

    /// Returns the rest, once the text has ended.
    pub fn finish(mut self) -> Vec<u8> {
        self.take(self.pending.len())
    }

    /// Returns the text before `end`, and the whole of a secret that starts before it.
    fn take(&mut self, end: usize) -> Vec<u8> {
        let mut masked = Vec::new();
        let mut position = 0;
        for found in self.spellings.find_iter(&self.pending).take_while(|found| found.start() < end) {
            masked.extend(&self.pending[position..found.start()]);
            masked.extend(self.masks[found.pattern().as_usize()].as_bytes());
            position = found.end();
        }
        let end = end.max(position);
        masked.extend(&self.pending[position..end]);
        self.pending.drain(..end);
        masked
    }
}

/// Returns the ways in which a value can stand in a report: as it is, in HTML, and as JSON writers escape it.
fn spellings(value: &str) -> impl Iterator<Item = String> {
    let json = |must_escape: fn(char) -> bool| {
        let spell = |c: char| {
            if must_escape(c) {
                c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
            } else {
                let quoted = serde_json::json!(c).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
        };
        String::from_iter(value.chars().map(spell))
    };
    [
        value.to_owned(),
        maud::html! { (value) }.into_string(),
        json(|_| false),
        json(|_| false).replace('/', "\\/"),
        json(|c| c == '<'),
        json(|c| !c.is_ascii()),
        json(|c| "<>&'\"".contains(c)),
        // This is the default of .NET's System.Text.Json.
        json(|c| !c.is_ascii() || "<>&'\"+`".contains(c)),
    ]
    .into_iter()
}

#[test]
fn a_secret_is_masked_in_every_spelling_wherever_the_pieces_break_and_figures_are_kept() {
    let secrets = ["k<é>+\"y/1", "12", "100000"].map(Secret::from);
    let report =
        r#"{"a":"k<é>+\"y/1","b":"at k\u003C\u00E9\u003E\u002B\u0022y/1.","c":"12","d":[12,100000,"120"]}"#;
    for length in 1..report.len() {
        let mut masker = Masker::new(&secrets).unwrap();
        let mut masked =
            Vec::from_iter(report.as_bytes().chunks(length).flat_map(|piece| masker.push(piece)));
        masked.extend(masker.finish());
        assert_eq!(
            String::from_utf8(masked).unwrap(),
            r#"{"a":"***","b":"at ***.","c":"***","d":[12,100000,"120"]}"#
        );
    }
}
