//! Forms, which the script sends to the API as JSON. A field's name is its path in that JSON.

use std::collections::BTreeSet;
use std::fmt::Display;

use axum::http::Method;
use maud::{Markup, Render, html};
use serde_json::Value;

/// A form that the script sends to a route of the API.
#[derive(Default)]
pub struct Form<'a> {
    method: Method,
    route: String,
    /// Whether the script may send the request again, under the same idempotency key, if the answer is lost.
    creates: bool,
    then: Option<&'a str>,
    fixed: Option<Value>,
    question: Option<String>,
    reveals: Option<&'a str>,
    plan_route: Option<&'a str>,
    takes_ticked_runs: bool,
}

impl<'a> Form<'a> {
    /// Makes a form that calls this route of the API. In the route, and in a field's name, `{#other}` stands for
    /// the value of the field `#other`, which is not sent itself.
    fn new(method: Method, route: impl Display) -> Self {
        Self { method, route: route.to_string(), ..Self::default() }
    }

    pub fn post(route: impl Display) -> Self {
        Self::new(Method::POST, route)
    }

    pub fn put(route: impl Display) -> Self {
        Self::new(Method::PUT, route)
    }

    pub fn patch(route: impl Display) -> Self {
        Self::new(Method::PATCH, route)
    }

    pub fn delete(route: impl Display) -> Self {
        Self::new(Method::DELETE, route)
    }

    /// Posts to a route that honours `Idempotency-Key`.
    pub fn create(route: impl Display) -> Self {
        Self { creates: true, ..Self::post(route) }
    }

    /// Sets the page to go to after a success, where `{id}` comes from the reply. Without one, the script
    /// renews the parts of the present page.
    pub fn then(self, path: &'a str) -> Self {
        Self { then: Some(path), ..self }
    }

    /// Sets the JSON that the request starts from. Each field replaces the value at its path, or removes it if the
    /// field is empty. Whatever has no field is sent unchanged.
    pub fn with(self, fixed: Value) -> Self {
        Self { fixed: Some(fixed), ..self }
    }

    /// Asks this question before sending. In it, `{name}` stands for what that field shows.
    pub fn confirming(self, question: impl Display) -> Self {
        Self { question: Some(question.to_string()), ..self }
    }

    /// First sends the request to this route, which answers with a plan, and has the user confirm that very plan.
    pub fn planning_at(self, route: &'a str) -> Self {
        Self { plan_route: Some(route), ..self }
    }

    /// Has the request's `instances` be the runs that are ticked on the page, which the question then lists.
    pub fn for_ticked_runs(self) -> Self {
        Self { takes_ticked_runs: true, ..self }
    }

    /// Names the field of the reply that is a secret, which is then shown once.
    pub fn revealing(self, field: &'a str) -> Self {
        Self { reveals: Some(field), ..self }
    }

    /// Renders the form as a single button.
    pub fn button(self, label: &str) -> Markup {
        self.around("action", html! { button { (label) } })
    }

    /// Renders the form as a single button that stands out, for a kill switch.
    pub fn alarm_button(self, label: &str) -> Markup {
        self.around("action", html! { button.alarm { (label) } })
    }

    /// Renders the form with these fields, a place for its error, and a button with this label.
    pub fn fields(self, label: &str, fields: Markup) -> Markup {
        self.around(
            "fields",
            html! { (fields) div.submit { p.notice.bad role="alert" hidden {} button.primary { (label) } } },
        )
    }

    /// Wraps the content in the `form` element, whose `data-` attributes tell the script what to do. Without the
    /// script, the browser posts the form to the page, which refuses it, so a password never gets into an address.
    fn around(&self, class: &str, content: Markup) -> Markup {
        html! {
            form.(class)
                method="post"
                data-method=(self.method.as_str())
                data-route=(self.route)
                data-creates[self.creates]
                data-then=[self.then]
                data-fixed=[self.fixed.as_ref().map(Value::to_string)]
                data-confirm=[&self.question]
                data-reveal=[self.reveals] data-plan=[self.plan_route]
                data-ticked[self.takes_ticked_runs] {
                (content)
            }
        }
    }
}

/// What a field looks like, and how the script turns its content into JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    Text,
    /// A decimal number. It is sent as text, so that it stays exact.
    Decimal,
    Integer,
    Date,
    Password,
    /// A password that a password manager should offer to save.
    NewPassword,
    /// A list whose items are separated by commas.
    List,
    /// A list with an item on each line.
    Lines,
    /// A JSON file, whose content is the body of the request.
    WholeBody,
    /// A map with a `name=value` on each line.
    Pairs,
    /// A file with this extension, which is sent in base64.
    File(&'static str),
    /// A checkbox that sends `true` if it is ticked.
    Flag,
    /// A checkbox that adds its value to a list if it is ticked.
    ListItem,
}

/// The HTML element that shows a field.
#[derive(Clone, Copy, PartialEq)]
enum Control {
    /// An `input` with this `type`.
    Input(&'static str),
    Checkbox,
    TextArea,
}

impl InputKind {
    fn control(self) -> Control {
        match self {
            Self::Text | Self::Decimal | Self::List => Control::Input("text"),
            Self::Integer => Control::Input("number"),
            Self::Date => Control::Input("date"),
            Self::Password | Self::NewPassword => Control::Input("password"),
            Self::WholeBody | Self::File(_) => Control::Input("file"),
            Self::Lines | Self::Pairs => Control::TextArea,
            Self::Flag | Self::ListItem => Control::Checkbox,
        }
    }

    /// Returns the `data-as` attribute, which the script reads. Without one, it sends the trimmed text.
    fn sent_as(self) -> Option<&'static str> {
        match self {
            Self::Text | Self::Decimal | Self::Date => None,
            Self::Integer => Some("number"),
            Self::Password | Self::NewPassword => Some("exact"),
            Self::List => Some("list"),
            Self::Lines => Some("lines"),
            Self::WholeBody => Some("body"),
            Self::Pairs => Some("pairs"),
            Self::File(_) => Some("file"),
            Self::Flag => Some("flag"),
            Self::ListItem => Some("item"),
        }
    }

    fn autocomplete(self) -> Option<&'static str> {
        match self {
            Self::Password => Some("current-password"),
            Self::NewPassword => Some("new-password"),
            _ => None,
        }
    }
}

/// One option of a drop-down list.
#[derive(Clone)]
pub struct Choice {
    /// What is sent to the API. An empty value leaves the field out.
    value: String,
    label: String,
}

impl Choice {
    pub fn new(value: impl Display, label: impl Display) -> Self {
        Self { value: value.to_string(), label: label.to_string() }
    }

    /// Makes a choice that is shown as its own value.
    pub fn plain(value: impl Display) -> Self {
        Self::new(&value, &value)
    }
}

/// Returns the choices of a filter: no restriction, or one of the values.
pub fn any_or(values: &[impl Display]) -> impl Iterator<Item = Choice> {
    optional(values, "any")
}

/// Returns a choice for each value, after one with the label `otherwise` that leaves the field out.
pub fn optional(values: &[impl Display], otherwise: &str) -> impl Iterator<Item = Choice> {
    [Choice::new("", otherwise)].into_iter().chain(values.iter().map(Choice::plain))
}

/// One labelled field of a form.
pub struct Field<'a> {
    name: &'a str,
    label: &'a str,
    kind: InputKind,
    value: Option<String>,
    hint: Option<&'a str>,
    example: Option<&'a str>,
    is_required: bool,
    is_on: bool,
    choices: Option<Vec<Choice>>,
    renews: Option<&'a str>,
}

/// Makes a field whose `name` is its path in the request's JSON, such as `guards.dailyLoss`.
pub fn field<'a>(name: &'a str, label: &'a str, kind: InputKind) -> Field<'a> {
    Field {
        name,
        label,
        kind,
        value: None,
        hint: None,
        example: None,
        is_required: false,
        is_on: false,
        choices: None,
        renews: None,
    }
}

/// Makes a drop-down list.
pub fn choice<'a>(name: &'a str, label: &'a str, choices: impl IntoIterator<Item = Choice>) -> Field<'a> {
    let choices = choices.into_iter().collect();
    Field { choices: Some(choices), ..field(name, label, InputKind::Text) }
}

/// Puts a form's less common fields behind a title that opens when it is clicked.
pub fn more_options(fields: Markup) -> Markup {
    html! { details.wide { summary { "More options" } div.fields { (fields) } } }
}

/// Renders a checkbox for each option, which is a value and its label. The ticked values make a list.
pub fn checkboxes<'a, T: Display + Ord>(
    name: &str,
    legend: &str,
    options: impl IntoIterator<Item = (T, &'a str)>,
    ticked: &BTreeSet<T>,
) -> Markup {
    html! {
        fieldset.options {
            legend { (legend) }
            @for (option, label) in options {
                (field(name, label, InputKind::ListItem).on(ticked.contains(&option)).value(Some(option)))
            }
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

    /// Sets whether a checkbox is ticked.
    pub fn on(self, is_on: bool) -> Self {
        Self { is_on, ..self }
    }

    /// Sets the explanation below the field.
    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Has a change of this drop-down list put its value into this field of the address, and renew the form's parts.
    pub fn kept_in_query(self, key: &'a str) -> Self {
        Self { renews: Some(key), ..self }
    }

    /// Sets the placeholder that an empty field shows.
    pub fn example(self, example: &'a str) -> Self {
        Self { example: Some(example), ..self }
    }
}

impl Field<'_> {
    fn select(&self, choices: &[Choice]) -> Markup {
        html! {
            select name=(self.name) required[self.is_required] data-query=[self.renews] {
                @for Choice { value, label } in choices {
                    option value=(value) selected[Some(value) == self.value.as_ref()] { (label) }
                }
            }
        }
    }

    fn text_area(&self) -> Markup {
        let text = self.value.as_deref().unwrap_or_default();
        let rows = (text.lines().count() + 1).clamp(3, 20);
        html! {
            textarea
                name=(self.name)
                data-as=[self.kind.sent_as()]
                rows=(rows)
                spellcheck="false"
                placeholder=[self.example]
            {
                (text)
            }
        }
    }

    fn input(&self, input_type: &str) -> Markup {
        let accept = if let InputKind::File(extension) = self.kind { Some(extension) } else { None };
        let is_decimal = self.kind == InputKind::Decimal;
        html! {
            input
                type=(input_type)
                name=(self.name)
                data-as=[self.kind.sent_as()]
                value=[&self.value]
                placeholder=[self.example]
                accept=[accept]
                autocomplete=[self.kind.autocomplete()]
                inputmode=[is_decimal.then_some("decimal")]
                pattern=[is_decimal.then_some(r"\s*-?\d*\.?\d+\s*")]
                title=[is_decimal.then_some("A number such as 1500.25, without commas")]
                autocapitalize="off"
                required[self.is_required]
                checked[self.is_on];
        }
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let control = self.kind.control();
        let element = match (&self.choices, control) {
            (Some(choices), _) => self.select(choices),
            (None, Control::Input(input_type)) => self.input(input_type),
            (None, Control::Checkbox) => self.input("checkbox"),
            (None, Control::TextArea) => self.text_area(),
        };
        html! {
            label.field.tick[control == Control::Checkbox].wide[control == Control::TextArea] {
                span { (self.label) }
                (element)
                @if let Some(hint) = self.hint { small { (hint) } }
            }
        }
    }
}
