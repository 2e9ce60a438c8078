//! Checks a statement's placeholders at compile time, and replaces them when the statement is first used.
//!
//! The checks are `const fn`s, which cannot use iterators or compare strings with `==`. A panic in one of them is a
//! compile error, and its message is the name that is wrong.

use super::keywords::ENUMS;

/// A statement's text, with the names that its placeholders may use.
pub struct Template {
    text: &'static str,
    /// The name and the text of each shared piece.
    fragments: &'static [(&'static str, &'static str)],
    /// The parameters, in the order in which their values are sent.
    params: &'static [&'static str],
}

enum Token<'a> {
    /// This is SQL that is sent as it is.
    Text(&'a str),
    Comment,
    Param(&'a str),
    /// This is what stands between two braces.
    Braced(&'a str),
}

impl Template {
    /// Panics unless every placeholder is known and every parameter is used.
    pub const fn checked(
        text: &'static str,
        fragments: &'static [(&'static str, &'static str)],
        params: &'static [&'static str],
    ) -> Self {
        let template = Self { text, fragments, params };
        let used = template.used_params(text);
        let mut index = 0;
        while index < params.len() {
            if used & (1 << index) == 0 {
                the_statement_does_not_use(params[index]);
            }
            index += 1;
        }
        template
    }

    /// Returns the text that Postgres gets, which has positional parameters and no comments.
    pub fn render(&self) -> String {
        let mut sql = String::new();
        self.render_into(&mut sql, self.text);
        sql
    }

    fn render_into(&self, sql: &mut String, mut text: &str) {
        while let Some((token, rest)) = next_token(text) {
            match token {
                Token::Text(text) => sql.push_str(text),
                Token::Comment => {}
                Token::Param(name) => sql.push_str(&format!("${}", self.param_index(name) + 1)),
                Token::Braced(name) => match look_up(self.fragments, name) {
                    Some(fragment) => self.render_into(sql, fragment),
                    None => sql.push_str(&format!("'{}'", keyword(name))),
                },
            }
            text = rest;
        }
    }

    /// Returns a set with a bit for each parameter that the text or its fragments use.
    const fn used_params(&self, mut text: &str) -> u64 {
        let mut used = 0;
        while let Some((token, rest)) = next_token(text) {
            match token {
                Token::Text(_) | Token::Comment => {}
                Token::Param(name) => used |= 1 << self.param_index(name),
                Token::Braced(name) => match look_up(self.fragments, name) {
                    Some(fragment) => used |= self.used_params(fragment),
                    None => _ = keyword(name),
                },
            }
            text = rest;
        }
        used
    }

    const fn param_index(&self, name: &str) -> usize {
        let mut index = 0;
        while index < self.params.len() {
            if self.params[index].eq_ignore_ascii_case(name) {
                return index;
            }
            index += 1;
        }
        the_statement_is_not_given(name)
    }
}

/// Returns the keyword that is stored for a variant such as `State::Queued`.
const fn keyword(path: &str) -> &'static str {
    let (enum_name, rest) = path.split_at(name_length(path));
    if let Some(variants) = look_up(ENUMS, enum_name)
        && let Some((_, variant)) = rest.split_at_checked("::".len())
        && let Some(keyword) = look_up(variants, variant)
    {
        return keyword;
    }
    the_statement_is_not_given(path)
}

const fn look_up<T: Copy>(mut entries: &[(&str, T)], name: &str) -> Option<T> {
    while let [(candidate, value), rest @ ..] = entries {
        if candidate.eq_ignore_ascii_case(name) {
            return Some(*value);
        }
        entries = rest;
    }
    None
}

// The compiler's error names these functions, which is all the explanation that a `const` panic can add to a name.
const fn the_statement_is_not_given(name: &str) -> ! {
    panic!("{}", name)
}

const fn the_statement_does_not_use(name: &str) -> ! {
    panic!("{}", name)
}

/// Returns the first token and the text after it.
const fn next_token(text: &str) -> Option<(Token<'_>, &str)> {
    Some(match text.as_bytes() {
        [] => return None,
        [b'-', b'-', ..] => (Token::Comment, text.split_at(position_of(b"\n", text, 0)).1),
        [b'@', b'a'..=b'z', ..] => {
            let after_sign = text.split_at(1).1;
            let (name, rest) = after_sign.split_at(name_length(after_sign));
            (Token::Param(name), rest)
        }
        [b'{', ..] => {
            let (braced, rest) = text.split_at(position_of(b"}", text, 0));
            (Token::Braced(braced.split_at(1).1), rest.split_at(1).1)
        }
        [b'\'', ..] => {
            let (quoted, rest) = text.split_at(position_of(b"'", text, 1) + 1);
            (Token::Text(quoted), rest)
        }
        _ => {
            let (plain, rest) = text.split_at(position_of(b"-@{'", text, 1));
            (Token::Text(plain), rest)
        }
    })
}

/// Returns where one of `wanted` first occurs from `start` on, or else the length of the text.
const fn position_of(wanted: &[u8], text: &str, start: usize) -> usize {
    let mut position = start;
    while position < text.len() {
        let mut candidates = wanted;
        while let [candidate, rest @ ..] = candidates {
            if *candidate == text.as_bytes()[position] {
                return position;
            }
            candidates = rest;
        }
        position += 1;
    }
    position
}

/// Returns the length of the name with which the text begins.
const fn name_length(text: &str) -> usize {
    let mut rest = text.as_bytes();
    while let [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_', after @ ..] = rest {
        rest = after;
    }
    text.len() - rest.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_but_not_in_comments_or_strings() {
        let text = "-- It's @nothing.\nselect @b, '@a {x} --''', tags @> @a, 1 - @b from t where {LIVE}";
        let fragments = &[("LIVE", "state = {State::Queued} and id = @c::uuid")];
        assert_eq!(
            Template::checked(text, fragments, &["a", "b", "c"]).render(),
            "\nselect $2, '@a {x} --''', tags @> $1, 1 - $2 from t where state = 'queued' and id = $3::uuid"
        );
    }

    #[test]
    #[should_panic(expected = "node")]
    fn a_parameter_without_a_value_is_refused() {
        Template::checked("select @id, @node", &[], &["id"]);
    }

    #[test]
    #[should_panic(expected = "node")]
    fn a_value_that_only_a_comment_names_is_refused() {
        Template::checked("select @id -- and @node", &[], &["id", "node"]);
    }

    #[test]
    #[should_panic(expected = "State::Waiting")]
    fn a_variant_that_the_enum_lacks_is_refused() {
        Template::checked("select {State::Waiting}", &[], &[]);
    }
}
