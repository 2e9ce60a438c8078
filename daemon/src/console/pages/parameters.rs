//! The fields for a cBot's parameters, made from what the cBot declares.

use cfleet_api_types::CbotId;
use cfleet_ctrader_cli::{Declaration, Metadata, Parameters};
use cfleet_types::Name;
use maud::{Markup, Render, html};

use super::ALL;
use crate::console::forms::{Choice, InputKind, choice, field};
use crate::console::view::View;
use crate::service::Result;

/// What is known of the version that a form has chosen.
#[derive(Default)]
pub struct Declared {
    pub cbot: Option<CbotId>,
    /// It is absent until cTrader has described this version.
    pub metadata: Option<Metadata>,
    pub saved_sets: Vec<Name>,
    /// The values that the runs of an update all have now.
    pub present: Parameters,
}

impl Declared {
    pub async fn read(view: &View, cbot: Option<CbotId>) -> Result<Self> {
        let Some(id) = cbot else { return Ok(Self::default()) };
        let sets = view.service.parameter_sets(&view.caller, &id.to_string(), ALL).await?.items;
        Ok(Self {
            cbot,
            metadata: view.service.known_metadata(&view.caller, id).await?,
            saved_sets: sets.into_iter().map(|saved| saved.name).collect(),
            present: Parameters::default(),
        })
    }

    /// Renders the saved sets, and a field for the value of each parameter.
    pub fn values(&self, prefix: &str) -> Markup {
        self.part(prefix, |declared| {
            let name = format!("{prefix}parameters.{}", declared.name);
            let present = self.present.find(&declared.name).map(|(_, value)| value);
            let unset = Choice::new("", present.map_or(String::new(), |value| format!("{value}, as now")));
            match choices(declared) {
                Some(choices) => choice(
                    &name,
                    declared.name.as_str(),
                    [unset].into_iter().chain(choices.into_iter().map(Choice::plain)),
                )
                .render(),
                None => field(&name, declared.name.as_str(), InputKind::Text)
                    .example(present.unwrap_or_default())
                    .hint(&limits(declared))
                    .render(),
            }
        })
    }

    /// Renders the saved sets, and a field for the values that a sweep is to try of each parameter.
    pub fn ranges(&self, prefix: &str) -> Markup {
        self.part(prefix, |declared| {
            let hint = choices(declared).map_or_else(|| limits(declared), |choices| choices.join(","));
            field(&format!("vary.{}", declared.name), declared.name.as_str(), InputKind::Text)
                .hint(&hint)
                .render()
        })
    }

    /// The script renews this part when another version is chosen, and has cTrader describe one that is new.
    fn part(&self, prefix: &str, field: impl Fn(&Declaration) -> Markup) -> Markup {
        let sets = [Choice::new("", "none")].into_iter().chain(self.saved_sets.iter().map(Choice::plain));
        html! {
            div.part #declared {
                (choice(&format!("{prefix}parameterSet"), "Saved parameter set", sets)
                    .hint("The file and the fields here override it"))
                @match (&self.metadata, self.cbot) {
                    (Some(metadata), _) => @for declared in &metadata.parameters { (field(declared)) },
                    (None, Some(id)) => p.wide.faint data-inspect={ "/api/cbots/" (id) "/inspect" } {
                        "cTrader is reading this version's parameters. You can also type them under “More options”."
                    },
                    (None, None) => {},
                }
            }
        }
    }
}

/// Returns the values of a switch or an enum, in the cBot's own order.
fn choices(declared: &Declaration) -> Option<Vec<&str>> {
    if declared.kind.eq_ignore_ascii_case("boolean") {
        return Some(vec!["true", "false"]);
    }
    let mut choices = Vec::from_iter(&declared.choices);
    choices.sort_by_key(|(_, number)| **number);
    (!choices.is_empty()).then(|| choices.into_iter().map(|(name, _)| name.as_str()).collect())
}

fn limits(Declaration { kind, min, max, .. }: &Declaration) -> String {
    match (min, max) {
        (Some(min), Some(max)) => format!("{kind}, from {min} to {max}"),
        (Some(min), None) => format!("{kind}, at least {min}"),
        (None, Some(max)) => format!("{kind}, at most {max}"),
        (None, None) => kind.clone(),
    }
}
