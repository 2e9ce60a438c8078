//! Measures JSON as it arrives, in order to refuse what would take far more memory once it is parsed.

use cfleet_types::MIB;

/// The most values that a body may have. A body of 1 MiB cannot have more, so this limits only larger ones.
const MAX_VALUES: usize = 600_000;
/// About what a value takes once it is parsed, apart from its text.
const BYTES_PER_VALUE: usize = 64;
const MAX_KEY_BYTES: usize = 4096;
/// The longest string, which is the largest file in base64 with line breaks.
const MAX_STRING_BYTES: usize = 46 * MIB;

/// The size of the JSON that has arrived so far, and where in it the scan stands.
#[derive(Default)]
pub struct JsonShape {
    pub bytes: usize,
    values: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The length of the current string, or of the last one.
    string_bytes: usize,
}

impl JsonShape {
    /// Scans the next chunk, and fails if the body is now beyond a limit.
    pub fn extend(&mut self, chunk: &[u8]) -> Result<(), String> {
        self.bytes += chunk.len();
        let mut rest = chunk;
        while !rest.is_empty() {
            // Most of a large body is the plain text of a file, which is passed over quickly.
            let plain = if self.is_in_string && !self.is_escaped {
                memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len())
            } else {
                0
            };
            self.string_bytes += plain;
            let Some((byte, after)) = rest[plain..].split_first() else { break };
            self.take(*byte)?;
            rest = after;
        }
        if self.values > MAX_VALUES {
            return Err(format!("The body has more than {MAX_VALUES} values"));
        }
        if self.string_bytes > MAX_STRING_BYTES {
            return Err("The body has a text that is too long; a file may have up to 32 MiB".into());
        }
        Ok(())
    }

    fn take(&mut self, byte: u8) -> Result<(), String> {
        match (self.is_in_string, byte) {
            (true, b'"') if !self.is_escaped => self.is_in_string = false,
            (true, _) => {
                self.is_escaped = byte == b'\\' && !self.is_escaped;
                self.string_bytes += 1;
            }
            (false, b'"') => {
                self.is_in_string = true;
                self.string_bytes = 0;
            }
            (false, b':') if self.string_bytes > MAX_KEY_BYTES => {
                return Err(format!("The body has a field name of more than {MAX_KEY_BYTES} bytes"));
            }
            (false, b',' | b'[' | b'{') => self.values += 1,
            (false, _) => {}
        }
        Ok(())
    }

    /// Estimates the bytes that the body takes once it is parsed.
    pub fn parsed_size(&self) -> usize {
        self.bytes + self.values * BYTES_PER_VALUE
    }
}

#[test]
fn only_what_is_outside_strings_counts_as_a_value_however_the_body_is_cut() {
    let json = br#"{"a": ["x,\",[", "\\", {}], "b": 1}"#;
    for size in 1..json.len() {
        let mut shape = JsonShape::default();
        json.chunks(size).for_each(|chunk| shape.extend(chunk).unwrap());
        assert_eq!((shape.values, shape.is_in_string), (6, false), "{size}");
    }
}
