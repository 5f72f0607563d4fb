//! What is special to a Spark job, whose application is named by the driver's variables.

use regatta_model::job::spec::{Command, JobSpec};

use super::members::Member;
use super::{NamedMember, refuse};
use crate::http::paddleflow::Result;

/// Takes the job's command and options from `member`, if that is the driver.
pub fn fill_spec(spec: &mut JobSpec, member: &Member) -> Result<()> {
    if member.role != "driver" {
        return Ok(());
    }
    let Some(main_file) = member.variable("PF_JOB_SPARK_MAIN_FILE") else {
        return refuse("A Spark driver needs PF_JOB_SPARK_MAIN_FILE in its `env`.");
    };
    let mut words = vec![main_file.to_owned()];
    if let Some(arguments) = member.variable("PF_JOB_SPARK_ARGUMENTS") {
        words.push(arguments.to_owned());
    }
    spec.command = Some(Command::Argv(words));

    let options = &mut spec.options;
    options.insert("sparkVersion".to_owned(), "3.0.0".to_owned());
    options.insert("serviceAccount".to_owned(), "spark".to_owned());
    if let Some(class) = member.variable("PF_JOB_SPARK_MAIN_CLASS") {
        options.insert("mainClass".to_owned(), class.to_owned());
    }
    Ok(())
}

/// Has the executors run the driver's image, and adds their role if no member gave it.
pub fn use_driver_image(spec: &mut JobSpec, members: &[NamedMember]) {
    if let Some(driver) = members.iter().find(|named| named.member.role == "driver") {
        spec.image = driver.member.image.clone();
    }
    let executor = spec.roles.entry("executor".to_owned()).or_default();
    executor.image = None;
}
