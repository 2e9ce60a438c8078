//! Checks a job's parameters against those that its cBot declares.

use std::collections::BTreeSet;

use cfleet_types::Invalid;

use crate::{Declaration, Metadata, ParameterName, Parameters};

/// What a check of parameters against a cBot's metadata has found.
#[derive(Debug, Default)]
pub struct ParameterCheck {
    /// The parameters as cTrader needs them: names are spelled as the cBot spells them, and an enum's name has become
    /// its number.
    pub parameters: Parameters,
    /// One message for each name in a file or a saved set that the cBot lacks. Those do no harm, since a file often
    /// outlives some of its cBot's parameters.
    pub warnings: Vec<String>,
    /// One message for each value that the cBot would not accept, and for each unknown name that a person typed.
    pub errors: Vec<String>,
}

impl Metadata {
    /// Checks the name and the value of each of `parameters`.
    ///
    /// `typed` are those that a person gave one by one. The rest came from a file or a saved set, so an unknown name
    /// among them is only a warning. No message quotes the value of one of the `secrets`.
    pub fn validate_parameters(
        &self,
        parameters: &Parameters,
        typed: &Parameters,
        secrets: &BTreeSet<ParameterName>,
    ) -> ParameterCheck {
        let mut found = ParameterCheck::default();
        for (name, value) in parameters.iter() {
            match self.find(name) {
                Ok(declared) => {
                    let checked = if secrets.contains(name) {
                        declared.check_secret_value(value)
                    } else {
                        declared.check_value(value)
                    };
                    if let Err(error) = checked {
                        found.errors.push(error.0);
                    }
                    let value =
                        declared.number_of(value).map_or(value.to_owned(), |number| number.to_string());
                    found.add(&declared.name, value);
                }
                Err(unknown) if typed.find(name).is_some() => found.errors.push(unknown.0),
                Err(unknown) => {
                    found.warnings.push(format!("{unknown}, so the file's value for it has no effect"));
                    found.add(name, value.to_owned());
                }
            }
        }
        found
    }
}

impl ParameterCheck {
    /// Fails if there are errors, and then names up to ten of them at once.
    pub fn check(&self) -> Result<(), Invalid> {
        const MAX_NAMED: usize = 10;
        if self.errors.is_empty() {
            return Ok(());
        }
        let named = &self.errors[..self.errors.len().min(MAX_NAMED)];
        Err(Invalid(named.join("; ")))
    }

    /// Adds a parameter, or an error if another spelling of its name has given it a different value.
    fn add(&mut self, name: &ParameterName, value: String) {
        if let Err(error) = self.parameters.add(name.as_str(), value) {
            self.errors.push(error.0);
        }
    }
}

impl Declaration {
    /// Checks a value as [`Self::check`] does, with an error that names the parameter and quotes the value.
    pub fn check_value(&self, value: &str) -> Result<(), Invalid> {
        self.check(value)
            .map_err(|expected| Invalid(format!("{}: {}", self.name, Invalid::value(value, expected))))
    }

    /// Checks a value that the error must not give away.
    fn check_secret_value(&self, value: &str) -> Result<(), Invalid> {
        let Self { name, kind, .. } = self;
        self.check(value).map_err(|_| {
            Invalid(format!("{name}: its secret value is not of the type {kind}, or not in range"))
        })
    }
}
