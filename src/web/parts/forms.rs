//! Forms and their fields. A field's name is its path in the request's body, which is also how the
//! API names it in an error.

use maud::{Markup, Render, html};
use serde_json::Value;

/// How a field is typed in. `forms.js` reads it by its `data-kind`.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Text,
    /// Unlike other text, this is sent even when it is empty.
    Address,
    /// The text has these suggestions.
    Suggested(&'a [&'a str]),
    Choice(&'a [&'a str]),
    /// The words are separated by commas.
    List,
    /// A length of time, which needs its unit here, unlike in the API.
    Period,
    /// An amount of memory, which needs its unit too.
    Bytes,
    LocalTime,
    Lines,
    /// Lines of `NAME=VALUE` become a map.
    Variables,
    /// The browser is told which password this is, such as `new-password`.
    Password(&'a str),
    /// It must equal the field `password`, and is not sent.
    RepeatedPassword,
    Switch,
}

pub struct Field<'a> {
    name: &'a str,
    label: &'a str,
    kind: Kind<'a>,
    value: String,
    example: &'a str,
    hint: &'a str,
    is_required: bool,
}

impl<'a> Field<'a> {
    pub fn new(name: &'a str, label: &'a str, kind: Kind<'a>) -> Self {
        Self {
            name,
            label,
            kind,
            value: String::new(),
            example: "",
            hint: "",
            is_required: false,
        }
    }

    pub fn value(self, value: &str) -> Self {
        let value = value.to_owned();
        Self { value, ..self }
    }

    /// Takes the value from the field's path in a stored document.
    pub fn filled_from(self, document: &Value) -> Self {
        let found = self
            .name
            .split('.')
            .fold(document, |outer, step| &outer[step]);
        let value = as_typed(found);
        Self { value, ..self }
    }

    pub fn example(self, example: &'a str) -> Self {
        Self { example, ..self }
    }

    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    pub fn required(self) -> Self {
        Self {
            is_required: true,
            ..self
        }
    }

    fn control(&self) -> Markup {
        let input = |kind: &str, suggestions: Option<&str>| {
            html! {
                input name=(self.name) value=(self.value) placeholder=(self.example) data-kind=(kind)
                    list=[suggestions] required[self.is_required] spellcheck="false" autocapitalize="none"
                    autocomplete="off";
            }
        };
        let textarea = |kind: &str| {
            html! {
                textarea name=(self.name) rows="3" placeholder=(self.example) data-kind=(kind)
                    required[self.is_required] spellcheck="false" autocomplete="off" { (self.value) }
            }
        };
        match self.kind {
            Kind::Text => input("text", None),
            Kind::Address => input("address", None),
            Kind::List => input("list", None),
            Kind::Period => input("period", None),
            Kind::Bytes => input("bytes", None),
            Kind::Lines => textarea("exact"),
            Kind::Variables => textarea("variables"),
            Kind::Suggested(values) => {
                let id = format!("{}-suggestions", self.name);
                html! { (input("text", Some(&id))) (suggestions(&id, values)) }
            }
            Kind::Choice(values) => html! {
                select name=(self.name) {
                    @for value in values {
                        option selected[*value == self.value] { (value) }
                    }
                }
            },
            Kind::LocalTime => html! {
                input type="datetime-local" name=(self.name) data-kind="time" max="9999-12-31T23:59"
                    required[self.is_required];
            },
            Kind::Password(purpose) => html! {
                input type="password" name=(self.name) data-kind="exact" autocomplete=(purpose)
                    placeholder=(self.example) required[self.is_required];
            },
            Kind::RepeatedPassword => html! {
                input type="password" name=(self.name) data-kind="repeated" autocomplete="new-password";
            },
            Kind::Switch => html! {
                input type="checkbox" name=(self.name) data-kind="switch" checked[self.value == "true"];
            },
        }
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        html! {
            label.field data-field=(self.name) {
                span.label { (self.label) }
                (self.control())
                @if !self.hint.is_empty() {
                    small { (self.hint) }
                }
                span.error {}
            }
        }
    }
}

fn as_typed(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(items) => items.iter().map(as_typed).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

pub fn suggestions(id: &str, values: impl IntoIterator<Item: AsRef<str>>) -> Markup {
    html! {
        datalist id=(id) {
            @for value in values {
                option value=(value.as_ref()) {}
            }
        }
    }
}

/// A form that makes one call to the API. Its method is `dialog`, so that it does nothing until the
/// scripts have loaded. One that changes something is live, so that its untouched fields stay true.
#[derive(Default)]
pub struct Form<'a> {
    pub id: &'a str,
    pub title: &'a str,
    /// The method and the path.
    pub call: &'a str,
    pub button: &'a str,
    /// What the user is told afterwards.
    pub done: Option<&'a str>,
    /// What follows, as `actions.js` describes it.
    pub then: Option<&'a str>,
}

impl Form<'_> {
    pub fn with(&self, fields: Markup) -> Markup {
        html! {
            form.card id=(self.id) method="dialog" data-call=(self.call) data-done=[self.done]
                data-then=[self.then] data-live[self.call.starts_with("PATCH")]
            {
                h2 { (self.title) }
                (fields)
                ul.errors role="alert" {}
                button.primary type="submit" { (self.button) }
            }
        }
    }
}

/// An editor with line numbers, whose text is the whole body of its form's request.
pub fn yaml_editor(label: &str, text: &str, example: &str) -> Markup {
    html! {
        label.field {
            span.label { (label) }
            span.editor {
                span.line-numbers aria-hidden="true" {}
                textarea name="yaml" data-kind="body" wrap="off" spellcheck="false" placeholder=(example) {
                    (text)
                }
            }
        }
    }
}

/// One entry of a filter's menu.
pub struct Choice {
    pub value: String,
    pub label: String,
}

impl Choice {
    pub fn new(value: impl ToString, label: impl ToString) -> Self {
        Self {
            value: value.to_string(),
            label: label.to_string(),
        }
    }

    pub fn plain(value: impl ToString) -> Self {
        Self::new(value.to_string(), value)
    }
}

/// Makes a filter's menu. A chosen value that is not among the choices is added, so that the menu
/// always says what the page shows.
pub fn filter_menu(name: &str, label: &str, choices: &[Choice], chosen: &str) -> Markup {
    html! {
        select id={ (name) "-filter" } name=(name) aria-label=(label) {
            @for choice in choices {
                option value=(choice.value) selected[choice.value == chosen] { (choice.label) }
            }
            @if choices.iter().all(|choice| choice.value != chosen) {
                option value=(chosen) selected { (chosen) }
            }
        }
    }
}
