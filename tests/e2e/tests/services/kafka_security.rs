//! TLS and SASL, and that their passwords are never shown or stored.

use crate::support::*;

/// Contains no word such as "password", which alone would get its log line hidden.
const SECRET: &str = "hunter2-xyzzy";

/// The `kafka = ...` line for the broker's secure listener.
fn secure(topic: &Topic, password: &str, is_trusted: bool) -> String {
    let mut properties = vec![
        ("security.protocol", "SASL_SSL".into()),
        ("sasl.mechanism", "SCRAM-SHA-512".into()),
        ("sasl.username", variable("KAFKA_USER")),
        ("sasl.password", password.into()),
    ];
    properties.extend(is_trusted.then(|| ("ssl.ca.location", variable("KAFKA_CA"))));
    let members: Vec<_> = properties.iter().map(|(name, value)| format!("{name:?} = {value:?}")).collect();
    topic.line_at(&address("KAFKA_TLS_BROKERS"), &format!("properties = {{ {} }}", members.join(", ")))
}

#[test]
fn a_job_runs_over_tls_with_a_password_that_it_neither_logs_nor_stores() {
    let ([input, output, dead], password) = ([(); 3].map(|()| Topic::new(1)), variable("KAFKA_PASSWORD"));
    let pipeline = totals().reading(&secure(&input, &password, true)).writing(&secure(&output, &password, true));
    let job = Job::new(pipeline.dead_letters(&secure(&dead, "${PASSWORD}", true)))
        .with_variable("PASSWORD", Some(&password))
        .with_variable("TIDEMILL_LOG", Some("trace,cranelift=off,wasmtime=off,regalloc2=off"));
    input.feed(0, ones(0..3).chain([json!({})]));
    for command in [&["check"][..], &["run", "--until-idle"], &["savepoint", "--to", "saved"]] {
        let outcome = job.tidemill(command).succeeds().never_says(&password);
        assert!(!outcome.stdout.contains(&password));
    }
    assert_eq!(column(&output.rows(), "count"), counted_to(3));
    assert_eq!(column(&dead.rows(), "origin.offset"), json!([3]));
    assert_kept_out_of(&job, ".tidemill", &password);
    assert_kept_out_of(&job, "saved", &password);
}

#[test]
fn a_wrong_password_fails_without_being_retried_or_shown() {
    let line = secure(&Topic::new(1), SECRET, true);
    for pipeline in [totals().reading(&line), totals().writing(&line)] {
        let job = Job::new(pipeline);
        job.feed(ones(0..1));
        job.run(&[]).exits(1).says("uthentication").never_says("is unavailable").never_says(SECRET);
    }
}

#[test]
fn a_broker_whose_certificate_is_not_trusted_is_refused() {
    let topic = Topic::new(1);
    topic.feed(0, ones(0..1));
    let job = Job::new(totals().reading(&secure(&topic, &variable("KAFKA_PASSWORD"), false)));
    job.run(UNTIL_IDLE).exits(1).says("certificate").never_says("is unavailable");
}

#[test]
fn a_mistake_on_a_line_with_a_password_does_not_quote_it() {
    let topic = Topic::missing();
    let password = format!(r#""sasl.password" = "{SECRET}""#);
    for line in [
        topic.line(&format!("properties = {{ {password} }}, strat = \"latest\"")),
        topic.line(&format!("properties = {{ {password}, \"isolation.level\" = \"read_uncommitted\" }}")),
        topic.line(&format!("properties = {{ {password} ")),
        topic.line(&format!("properties = {{ sasl.password = '{SECRET}' }}, strat = 1")),
        topic.line(&format!("properties = {{ \"ssl.key.password\" = \"{SECRET}\", \"no.such\" = \"1\" }}")),
        topic.line(&format!("properties = {{ \"sasl.jaas.config\" = 'Plain required password=\"{SECRET}\";' }}")),
        topic.line(&format!("properties = {{ \"sasl.password\" = \"{SECRET} }}")),
        topic.line(&format!("registry = \"http://reader:it's-{SECRET}@127.0.0.1\", strat = 1")),
        topic.line(&format!("properties = {{ \"ssl.key.pem\" = \"\"\"BEGIN\n{SECRET}\\q\nEND\"\"\" }}")),
        topic.line(&format!("properties = \"sasl.password={SECRET}\"")),
        topic.line(&format!("registry = \"http://reader:{SECRET}@127.0.0.1:no-port\"")),
        topic.line(&format!("registry = \"http://reader:{SECRET}@127.0.0.1\", strat = 1")),
    ] {
        println!("{line}");
        Job::new(totals().reading(&line)).tidemill(&["check"]).exits(2).says("pipeline.toml").never_says(SECRET);
    }
}
