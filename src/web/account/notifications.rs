//! The tab on which a user chooses when and where they hear of their jobs.

use maud::{Markup, html};
use regatta_model::notification::{NotificationSettings, Occasion};

use crate::web::error::PageResult;
use crate::web::parts::format::count_of;
use crate::web::parts::forms::{Field, Form, Kind};
use crate::web::parts::prose;
use crate::web::request::PageRequest;

const CALL: &str = "PATCH /api/v1/me/notifications";

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let settings = request.app.events.notification_settings(caller).await?;
    let form = Form {
        id: "notifications",
        title: "When and where you hear of your jobs",
        call: CALL,
        button: "Save",
        done: Some("Your choices are saved."),
        then: None,
    };
    let fields = html! {
        fieldset.field {
            legend.label { "When a job" }
            @for occasion in Occasion::ALL {
                label.check.own-line {
                    input type="checkbox" name="when" value=(occasion) data-kind="member"
                        checked[settings.when.contains(occasion)];
                    (in_words(*occasion))
                }
            }
            small { (prose("A job's own `notify` takes the place of these.")) }
        }
        (Field::new("email", "E-mail address", Kind::Address).value(settings.email.as_deref().unwrap_or_default()))
        (Field::new("slackUrl", "The URL of a Slack webhook", Kind::Password("off"))
            .hint("It is never shown again. Leave this empty to keep the one that you have."))
        #delivery { (delivery(&settings)) }
    };
    Ok(super::frame(
        caller,
        "/notifications",
        html! { .narrow { (form.with(fields)) } },
    ))
}

fn in_words(occasion: Occasion) -> &'static str {
    match occasion {
        Occasion::Start => "starts",
        Occasion::End => "ends, in any way",
        Occasion::Fail => "fails",
        Occasion::Stall => "stalls",
        Occasion::Hold => "is held after a failure",
        Occasion::Budget => "draws on a budget that is low or spent",
    }
}

fn delivery(settings: &NotificationSettings) -> Markup {
    html! {
        @if settings.has_slack {
            p #slack {
                "Messages go to your Slack webhook. "
                button.danger type="button" data-call=(CALL) data-body=(r#"{"slackUrl": ""}"#)
                    data-confirm="Remove your Slack webhook?" { "Remove it" }
            }
        }
        @if let Some(error) = &settings.last_error {
            p.error { "The latest try has failed: " (error) " Waiting: " (count_of(settings.pending, "message")) "." }
        }
    }
}
