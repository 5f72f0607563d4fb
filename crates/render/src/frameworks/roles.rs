//! Works out how many pods each of a job's roles has, and checks that against its framework.

use regatta_model::job::spec::JobSpec;
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;

use super::framework::{Framework, RoleRule};
use crate::leaders::RoleCount;

/// Bounds a role's name, to leave room in pod names for the job's id and two indexes.
const LONGEST_NAME: usize = 20;

/// Returns the roles that have pods, in rank order.
pub fn counts(
    framework: &Framework,
    spec: &JobSpec,
    errors: &mut ValidationErrors,
) -> Vec<RoleCount> {
    let mut counts = given_counts(framework, spec);
    for given in &counts {
        let field = format!("roles.{}", given.role);
        errors.check(field, check_name(framework, &given.role));
    }
    for rule in framework.roles {
        check_count(framework, rule, spec, &counts, errors);
    }
    check_elastic(spec, &counts, errors);
    check_special_roles(framework, spec, &counts, errors);

    counts.retain(|given| given.count > 0);
    // Roles follow the framework's order. Among those that it does not list, Ray's `head` leads.
    // Both sorts are stable, so the second keeps the order of the first among equals.
    counts.sort_by_key(|given| given.role != "head");
    counts.sort_by_key(|given| position_in(framework, &given.role));
    counts
}

fn position_in(framework: &Framework, role: &str) -> Option<usize> {
    framework.roles.iter().position(|rule| rule.name == role)
}

fn given_counts(framework: &Framework, spec: &JobSpec) -> Vec<RoleCount> {
    if !spec.roles.is_empty() {
        return spec
            .roles
            .iter()
            .map(|(name, role)| RoleCount::new(name, role.replicas.unwrap_or(1)))
            .collect();
    }
    let replicas = spec.replicas.unwrap_or(1).max(1);
    if spec.elastic.is_some() {
        vec![RoleCount::new("worker", replicas)]
    } else {
        (framework.spread)(replicas)
    }
}

fn check_name(framework: &Framework, name: &str) -> Result<(), String> {
    if framework.roles.is_empty() {
        if name.len() > LONGEST_NAME || names::dns_label(name).is_err() {
            return Err(format!(
                "is not a valid name; use up to {LONGEST_NAME} lower-case letters, digits and \
                 inner `-`"
            ));
        }
    } else if framework.role(name).is_none() {
        let known: Vec<&str> = framework.roles.iter().map(|rule| rule.name).collect();
        let what = format!("role of {}", framework.name);
        return Err(unknown(&what, name, &known));
    }
    Ok(())
}

fn check_count(
    framework: &Framework,
    rule: &RoleRule,
    spec: &JobSpec,
    counts: &[RoleCount],
    errors: &mut ValidationErrors,
) {
    let name = rule.name;
    let Some(given) = counts.iter().find(|given| given.role == name) else {
        if rule.least > 0 {
            let message = format!("is required by framework {}", framework.name);
            errors.add(format!("roles.{name}"), message);
        }
        return;
    };
    if given.count > rule.most {
        let field = if spec.roles.is_empty() {
            "replicas".to_owned()
        } else {
            format!("roles.{name}.replicas")
        };
        let message = format!(
            "must be {}: framework {} has one {name}",
            rule.most, framework.name
        );
        errors.add(field, message);
    }
}

fn check_elastic(spec: &JobSpec, counts: &[RoleCount], errors: &mut ValidationErrors) {
    let Some(elastic) = spec.elastic else {
        return;
    };
    let workers = match counts {
        [only] if only.role == "worker" => only.count,
        _ => {
            errors.add("elastic", "needs the role `worker` and no other");
            return;
        }
    };
    if !(1..=workers).contains(&elastic.min_replicas) {
        let message = format!("must be from 1 to {workers}, the number of workers");
        errors.add("elastic.minReplicas", message);
    }
}

/// Checks the rules of TensorFlow and Ray that a [`RoleRule`] cannot express.
fn check_special_roles(
    framework: &Framework,
    spec: &JobSpec,
    counts: &[RoleCount],
    errors: &mut ValidationErrors,
) {
    let has_both_chiefs = spec.roles.contains_key("chief") && spec.roles.contains_key("master");
    if framework.role("chief").is_some() && has_both_chiefs {
        errors.add("roles.master", "is the older name of `chief`; keep one");
    }
    let no_role_ends = counts
        .iter()
        .all(|given| matches!(given.role.as_str(), "ps" | "evaluator"));
    if framework.role("ps").is_some() && no_role_ends {
        errors.add("roles", "needs a chief or a worker, whose end is the job's");
    }
    if framework.name == "ray" && spec.roles.contains_key("submitter") {
        let message = "is the name of the pod that KubeRay adds; choose another";
        errors.add("roles.submitter", message);
    }
}
