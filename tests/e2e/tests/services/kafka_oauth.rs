//! SASL/OAUTHBEARER, with tokens from an endpoint.

use crate::support::*;

/// The members of a `kafka` table, with these further properties.
fn login(url: &str, secret: &str, more: &[(&str, &str)]) -> String {
    let properties = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "OAUTHBEARER"),
        ("sasl.oauthbearer.method", "oidc"),
        ("sasl.oauthbearer.token.endpoint.url", url),
        ("sasl.oauthbearer.client.id", TokenEndpoint::CLIENT),
        ("sasl.oauthbearer.client.secret", secret),
        ("sasl.oauthbearer.scope", TokenEndpoint::SCOPE),
    ];
    let members: Vec<_> = properties.iter().chain(more).map(|(name, value)| format!("{name:?} = {value:?}")).collect();
    format!("properties = {{ {} }}", members.join(", "))
}

fn url(endpoint: &TokenEndpoint) -> String {
    format!("http://{}/token", endpoint.proxy.address)
}

fn reading(topic: &Topic, members: &str) -> Job {
    Job::new(totals().reading(&topic.line_at(&address("KAFKA_OAUTH_BROKERS"), members)))
}

#[test]
fn a_job_outlives_its_tokens_and_neither_logs_nor_stores_them() {
    let (endpoint, proxy) = (TokenEndpoint::new(8), Proxy::kafka_at(&address("KAFKA_OAUTH_BROKERS")));
    let members =
        login(&url(&endpoint), TokenEndpoint::SECRET, &[("sasl.oauthbearer.extensions", "logicalCluster=c1")]);
    let (input, output) = (Topic::new(1), Topic::new(1));
    let pipeline =
        totals().reading(&input.line_through(&proxy, &members)).writing(&output.line_through(&proxy, &members));
    let job = Job::new(pipeline).with_variable("TIDEMILL_LOG", Some("trace,cranelift=off,wasmtime=off,regalloc2=off"));
    input.feed(0, ones(0..2));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || output.messages().len() == 2);
    let given = endpoint.tokens().len();
    process.wait_for("the tokens so far to expire", || endpoint.tokens().len() >= given + 3);
    input.feed(0, ones(2..4));
    process.wait_for("the rest", || output.messages().len() == 4);

    let outcome = process.stop().succeeds().never_says(TokenEndpoint::SECRET);
    assert!(endpoint.tokens().iter().all(|token| !outcome.stderr.contains(token)));
    assert_kept_out_of(&job, ".tidemill", TokenEndpoint::SECRET);
    assert!(proxy.take_requests().iter().any(|request| request.contains("logicalCluster=c1")));
}

#[test]
fn a_wrong_client_secret_fails_without_being_retried_or_shown() {
    let (topic, endpoint) = (Topic::new(1), TokenEndpoint::new(3600));
    let outcome = reading(&topic, &login(&url(&endpoint), "not-the-one", &[])).run(UNTIL_IDLE).exits(1);
    outcome.says("invalid_client").says("client.secret").never_says("is unavailable").never_says("not-the-one");
}

#[test]
fn a_token_endpoint_that_is_away_is_named_and_waited_for() {
    let (topic, endpoint) = (Topic::new(1), TokenEndpoint::new(3600));
    topic.feed(0, ones(0..1));
    endpoint.proxy.cut();
    let job = reading(&topic, &login(&url(&endpoint), TokenEndpoint::SECRET, &[]));
    let mut process = job.spawn(UNTIL_IDLE);
    process.wait_to_say(&format!("the token endpoint at http://{} is unavailable", endpoint.proxy.address));
    endpoint.proxy.fix();
    process.wait().succeeds().says("1 out");
    assert_eq!(endpoint.tokens().len(), 1, "all clients share a token");
}

#[test]
fn a_token_endpoint_may_have_its_own_authority() {
    let (topic, endpoint) = (Topic::new(1), TokenEndpoint::new(3600));
    let front = TlsFront::of(&endpoint.proxy.address);
    let job =
        |more: &[_]| reading(&topic, &login(&format!("https://{}/token", front.address), TokenEndpoint::SECRET, more));
    topic.feed(0, ones(0..1));
    job(&[]).run(UNTIL_IDLE).exits(1).says("`https.ca.location`").never_says("is unavailable");
    job(&[("https.ca.location", &variable("KAFKA_CA"))]).run(UNTIL_IDLE).succeeds().says("1 out");
}

#[test]
fn oauth_with_no_endpoint_is_a_mistake() {
    let job = reading(&Topic::missing(), r#"properties = { "sasl.mechanism" = "OAUTHBEARER" }"#);
    job.tidemill(&["check"]).exits(2).says("sasl.oauthbearer.token.endpoint.url");
}
