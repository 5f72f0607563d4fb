//! The page of maintenance windows.

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::cluster::window::MaintenanceWindow;

use super::error::PageResult;
use super::layout;
use super::parts::format::{duration, local_time};
use super::parts::forms::{Field, Form, Kind};
use super::parts::{badge, empty_state, is_administrator};
use super::request::{PageRequest, WHOLE_LIST, every_item};
use crate::app::Result;

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let windows = by_time(&request).await?;
    let may_change = is_administrator(caller);
    let form = if may_change {
        new_window_form(&request).await?
    } else {
        html! {}
    };
    let advice = html! { "In a maintenance window, no job runs in a cluster or a pool." };
    let body = html! {
        .heading { h1 { "Maintenance" } }
        .columns.with-aside[may_change] {
            #windows data-live {
                @if windows.is_empty() { (empty_state("No maintenance is planned", advice)) }
                @for window in &windows {
                    (window_card(window, may_change))
                }
            }
            (form)
        }
    };
    Ok(layout::page(Some(caller), "/windows", "Maintenance", body))
}

/// Lists the windows by their starts, with those that are over last.
pub async fn by_time(request: &PageRequest) -> Result<Vec<MaintenanceWindow>> {
    let catalogue = &request.app.catalogue;
    let mut windows =
        every_item(|paging| async move { catalogue.list_windows(&request.caller, &paging).await })
            .await?;
    let now = Utc::now();
    windows.sort_by_key(|window| (window.end <= now, window.start));
    Ok(windows)
}

fn window_card(window: &MaintenanceWindow, may_change: bool) -> Markup {
    let now = Utc::now();
    let is_under_way = (window.start..window.end).contains(&now);
    html! {
        section.card id={ "window-" (window.name) } {
            .heading {
                h2 {
                    (window.name) " "
                    @if is_under_way { (badge("under way")) }
                    @else if window.end <= now { (badge("over")) }
                    @else { (badge(format!("in {}", duration(now, Some(window.start))))) }
                }
                @if may_change {
                    button.danger data-call={ "DELETE /api/v1/windows/" (window.name) }
                        data-confirm={ "Remove the window " (window.name) "?" } {
                        @if is_under_way { "End it now" } @else { "Remove" }
                    }
                }
            }
            @if !window.message.is_empty() { p { (window.message) } }
            dl {
                dt { "From" }
                dd { (local_time(window.start)) }
                dt { "Until" }
                dd { (local_time(window.end)) ", which is " (duration(window.start, Some(window.end))) " later" }
                dt { "Cluster" }
                dd { (window.cluster.as_deref().unwrap_or("all")) }
                dt { "Pool" }
                dd { (window.pool.as_deref().unwrap_or("all")) }
            }
        }
    }
}

async fn new_window_form(request: &PageRequest) -> Result<Markup> {
    let app = &request.app;
    let clusters = app
        .clusters
        .list_clusters(&request.caller, WHOLE_LIST)
        .await?
        .items;
    let clusters: Vec<&str> = clusters
        .iter()
        .map(|cluster| cluster.settings.name.as_str())
        .collect();
    let pools = app
        .catalogue
        .list_pools(&request.caller, WHOLE_LIST)
        .await?
        .items;
    let pools: Vec<&str> = pools.iter().map(|pool| pool.name.as_str()).collect();
    let form = Form {
        id: "new-window",
        title: "Plan a window",
        call: "POST /api/v1/windows",
        button: "Plan it",
        done: Some("The window is planned."),
        then: None,
    };
    Ok(form.with(html! {
        (Field::new("name", "Name", Kind::Text).required().example("new-drivers"))
        (Field::new("start", "From, in your time zone", Kind::LocalTime).required())
        (Field::new("end", "Until", Kind::LocalTime).required())
        .row {
            (Field::new("cluster", "Cluster", Kind::Suggested(&clusters)).example("all"))
            (Field::new("pool", "Pool", Kind::Suggested(&pools)).example("all"))
        }
        (Field::new("message", "What waiting jobs are told", Kind::Text))
    }))
}
