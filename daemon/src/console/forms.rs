//! Forms, which the script sends to the API as JSON. A field's name is its path in that JSON.

use std::collections::BTreeSet;
use std::fmt::Display;

use maud::{Markup, Render, html};
use serde_json::Value;

#[derive(Default)]
pub struct Form<'a> {
    method: &'a str,
    route: String,
    creates: bool,
    then: Option<&'a str>,
    fixed: Option<Value>,
    question: Option<String>,
    reveals: Option<&'a str>,
}

impl<'a> Form<'a> {
    /// In the route, and in a field's name, `{#other}` stands for the value of the field `#other`, which is not sent.
    pub fn new(method: &'a str, route: impl Display) -> Self {
        Self { method, route: route.to_string(), ..Self::default() }
    }

    pub fn post(route: impl Display) -> Self {
        Self::new("POST", route)
    }

    /// For a route that honours `Idempotency-Key`.
    pub fn create(route: impl Display) -> Self {
        Self { creates: true, ..Self::post(route) }
    }

    /// Where to go afterwards, with `{id}` from the reply. Otherwise the page's parts are renewed.
    pub fn then(self, path: &'a str) -> Self {
        Self { then: Some(path), ..self }
    }

    /// What the fields are laid over.
    pub fn with(self, fixed: Value) -> Self {
        Self { fixed: Some(fixed), ..self }
    }

    /// In the question, `{name}` stands for what that field shows.
    pub fn confirming(self, question: impl Display) -> Self {
        Self { question: Some(question.to_string()), ..self }
    }

    /// The field of the reply that is a secret to show once.
    pub fn revealing(self, field: &'a str) -> Self {
        Self { reveals: Some(field), ..self }
    }

    pub fn button(self, label: &str) -> Markup {
        self.around("action", html! { button { (label) } })
    }

    pub fn fields(self, label: &str, fields: Markup) -> Markup {
        self.around(
            "fields",
            html! { (fields) div.submit { p.notice.bad role="alert" hidden {} button.primary { (label) } } },
        )
    }

    /// Without the script it is posted to the page, which refuses it, so a password never gets into an address.
    fn around(&self, class: &str, content: Markup) -> Markup {
        html! {
            form.(class) method="post" data-method=(self.method) data-route=(self.route) data-creates[self.creates] data-then=[self.then]
                data-fixed=[self.fixed.as_ref().map(Value::to_string)] data-confirm=[&self.question] data-reveal=[self.reveals] { (content) }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    Text,
    /// It is sent as text, so it stays exact.
    Decimal,
    Whole,
    Date,
    Password,
    /// One that a password manager should offer to save.
    NewPassword,
    /// Separated by commas.
    List,
    Lines,
    /// A JSON file, which is what the other fields are laid over.
    WholeBody,
    /// A line of `name=value` for each.
    Pairs,
    /// With this extension. It is sent in base64.
    File(&'static str),
    Flag,
    /// Adds its value to a list if it is ticked.
    Tick,
}

pub struct Field<'a> {
    name: &'a str,
    label: &'a str,
    shape: InputKind,
    value: Option<String>,
    hint: Option<&'a str>,
    example: Option<&'a str>,
    is_required: bool,
    is_on: bool,
    choices: Option<Vec<(String, String)>>,
}

pub fn field<'a>(name: &'a str, label: &'a str, shape: InputKind) -> Field<'a> {
    Field {
        name,
        label,
        shape,
        value: None,
        hint: None,
        example: None,
        is_required: false,
        is_on: false,
        choices: None,
    }
}

/// Each choice is a value and its label.
pub fn choice<'a>(
    name: &'a str,
    label: &'a str,
    choices: impl IntoIterator<Item = (impl Display, impl Display)>,
) -> Field<'a> {
    let choices = choices.into_iter().map(|(value, label)| (value.to_string(), label.to_string())).collect();
    Field { choices: Some(choices), ..field(name, label, InputKind::Text) }
}

/// The ticked ones make a list. Each option is a value and its label.
pub fn ticks<'a, T: Display + Ord>(
    name: &str,
    legend: &str,
    options: impl IntoIterator<Item = (T, &'a str)>,
    ticked: &BTreeSet<T>,
) -> Markup {
    html! {
        fieldset.options {
            legend { (legend) }
            @for (option, label) in options { (field(name, label, InputKind::Tick).on(ticked.contains(&option)).value(Some(option))) }
        }
    }
}

impl<'a> Field<'a> {
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn value(self, value: Option<impl Display>) -> Self {
        Self { value: value.map(|value| value.to_string()), ..self }
    }

    pub fn on(self, is_on: bool) -> Self {
        Self { is_on, ..self }
    }

    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub fn example(self, example: &'a str) -> Self {
        Self { example: Some(example), ..self }
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let Self { name, label, shape, value, hint, example, is_required, is_on, choices } = self;
        let (kind, sent_as, autocomplete) = match shape {
            InputKind::Text | InputKind::Decimal => ("text", None, None),
            InputKind::Whole => ("number", Some("number"), None),
            InputKind::Date => ("date", None, None),
            InputKind::Password => ("password", Some("exact"), Some("current-password")),
            InputKind::NewPassword => ("password", Some("exact"), Some("new-password")),
            InputKind::List => ("text", Some("list"), None),
            InputKind::Lines => ("", Some("lines"), None),
            InputKind::WholeBody => ("file", Some("body"), None),
            InputKind::Pairs => ("", Some("pairs"), None),
            InputKind::File(_) => ("file", Some("file"), None),
            InputKind::Flag => ("checkbox", Some("flag"), None),
            InputKind::Tick => ("checkbox", Some("tick"), None),
        };
        let accept = if let InputKind::File(extension) = shape { Some(extension) } else { None };
        html! {
            label.field.tick[kind == "checkbox"].wide[kind.is_empty()] {
                span { (label) }
                @if let Some(choices) = choices {
                    select name=(name) required[*is_required] {
                        @for (choice, label) in choices { option value=(choice) selected[Some(choice) == value.as_ref()] { (label) } }
                    }
                } @else if kind.is_empty() {
                    textarea name=(name) data-as=[sent_as] rows=(value.as_ref().map_or(0, |value| value.lines().count() + 1).clamp(3, 20)) spellcheck="false" placeholder=[example] { @if let Some(value) = value { (value) } }
                } @else {
                    input type=(kind) name=(name) data-as=[sent_as] value=[value] placeholder=[example] accept=[accept] autocomplete=[autocomplete]
                        inputmode=[(*shape == InputKind::Decimal).then_some("decimal")] pattern=[(*shape == InputKind::Decimal).then_some(r"\s*-?\d*\.?\d+\s*")]
                        title=[(*shape == InputKind::Decimal).then_some("A number such as 1500.25, without commas")] autocapitalize="off" required[*is_required] checked[*is_on];
                }
                @if let Some(hint) = hint { small { (hint) } }
            }
        }
    }
}
