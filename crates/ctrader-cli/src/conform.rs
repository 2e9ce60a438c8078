//! Checks a job's parameters against those that its cBot declares.

use std::collections::BTreeSet;

use cfleet_types::Invalid;

use crate::{Declaration, Metadata, ParameterName, Parameters};

/// What the check found.
#[derive(Debug, Default)]
pub struct Conformed {
    /// They are spelled as the cBot spells them, and an enum's name has become its number.
    pub parameters: Parameters,
    /// These do no harm, since a file often outlives some of its cBot's parameters.
    pub warnings: Vec<String>,
    pub errors: Vec<String>,
}

impl Metadata {
    /// `typed` are those that were given one by one. The rest of `parameters` came from a file or a saved set.
    pub fn conform(
        &self,
        parameters: &Parameters,
        typed: &Parameters,
        secrets: &BTreeSet<ParameterName>,
    ) -> Conformed {
        let mut found = Conformed::default();
        for (name, value) in parameters.iter() {
            let is_typed = typed.find(name).is_some();
            let (name, value) = match self.find(name) {
                Ok(declared) => {
                    found
                        .errors
                        .extend(declared.check_value(value, secrets.contains(name)).err().map(|flaw| flaw.0));
                    (
                        &declared.name,
                        declared.number_of(value).map_or(value.to_owned(), |number| number.to_string()),
                    )
                }
                Err(unknown) if is_typed => {
                    found.errors.push(unknown.0);
                    continue;
                }
                Err(unknown) => {
                    found.warnings.push(format!("{unknown}, so the file's value for it has no effect"));
                    (name, value.to_owned())
                }
            };
            found.errors.extend(found.parameters.add(name.as_str(), value).err().map(|flaw| flaw.0));
        }
        found
    }
}

impl Conformed {
    /// Fails with all the errors at once.
    pub fn check(&self) -> Result<(), Invalid> {
        const MOST_NAMED: usize = 10;
        match &self.errors[..self.errors.len().min(MOST_NAMED)] {
            [] => Ok(()),
            errors => Err(Invalid(errors.join("; "))),
        }
    }
}

impl Declaration {
    /// The error names the parameter, and quotes the value unless that is secret.
    pub fn check_value(&self, value: &str, is_secret: bool) -> Result<(), Invalid> {
        let Self { name, kind, .. } = self;
        self.check(value).map_err(|expected| match is_secret {
            true => Invalid(format!("{name}: its secret value is not of the type {kind}, or not in range")),
            false => Invalid(format!("{name}: {}", Invalid::value(value, expected))),
        })
    }
}
