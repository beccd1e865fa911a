//! A schema registry that is down, lags behind, or needs a certificate and a password.

use super::*;

#[test]
fn a_registry_that_is_away_is_waited_for_and_makes_no_dead_letter() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let (schema, _, datum) = rich();
    let job = Job::new(reading(&topic, &registry));
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 1);

    registry.proxy.cut();
    topic.send([Message::of(framed(registry.add("orders", schema), &datum))]);
    process.wait_to_say("is unavailable");
    registry.proxy.fix();
    process.wait_to_say("is back");
    process.wait_for("the rest", || job.output().len() == 2);
    process.stop().succeeds().says("0 dead").never_says(Registry::PASSWORD);
}

#[test]
fn a_stop_while_the_registry_is_away_loses_no_message() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let job = Job::new(reading(&topic, &registry));
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    registry.proxy.cut();
    let mut process = job.spawn(&[]);
    process.wait_to_say("is unavailable");
    process.stop().never_says(Registry::PASSWORD);

    registry.proxy.fix();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!((job.output().len(), job.dead().len()), (1, 0));
}

#[test]
fn a_wrong_password_for_the_registry_stops_the_job_and_loses_no_message() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let job = Job::new(reading(&topic, &registry).to_string().replace(Registry::PASSWORD, "not-the-password"));
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    job.run(UNTIL_IDLE).exits(1).says("401").never_says("not-the-password");

    job.set_pipeline(reading(&topic, &registry));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!((job.output().len(), job.dead().len()), (1, 0));
}

#[test]
fn a_schema_that_the_registry_misses_for_a_moment_costs_no_message() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    registry.miss(3);
    let job = Job::new(reading(&topic, &registry));
    job.run(UNTIL_IDLE).succeeds().says("1 out").says("0 dead");
    assert_eq!(registry.proxy.take_requests().len(), 4);
}

#[test]
fn a_schema_that_was_missing_is_asked_for_again_by_the_next_message() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let known = registry.add("orders", order());
    topic.send([known, known + 1].map(|id| Message::of(framed(id, FIRST))));
    let job = Job::new(reading(&topic, &registry));
    let mut process = job.spawn(&[]);
    process.wait_for("the dead letter", || job.dead().len() == 1);

    topic.send([Message::of(framed(registry.add("later", order()), FIRST))]);
    process.wait_for("the message", || job.output().len() + job.dead().len() == 3);
    process.stop().succeeds().says("1 dead");
}

#[test]
fn a_schema_may_refer_to_one_that_was_deleted_softly() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    registry.add("Price", json!({"type": "record", "name": "Price", "fields": [{"name": "net", "type": "int"}]}));
    let id = registry.add_referring("orders", record(json!([{"name": "price", "type": "Price"}])), "Price");
    registry.delete_softly("orders");
    registry.delete_softly("Price");
    topic.send([Message::of(framed(id, b"\x02"))]);
    let job = Job::new(reading(&topic, &registry).untimed());
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"price": {"net": 1}})]);
}

#[test]
fn a_url_that_leads_past_the_registry_makes_no_dead_letter() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    let address = &registry.proxy.address;
    let job = Job::new(reading(&topic, &registry).to_string().replace(address, &format!("{address}/wrong")));
    let mut process = job.spawn(&[]);
    process.wait_to_say("404");
    process.stop().never_says(Registry::PASSWORD);

    job.set_pipeline(reading(&topic, &registry));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!((job.output().len(), job.dead().len()), (1, 0));
}

#[test]
fn a_registry_with_its_own_authority_stops_the_job_until_that_is_given() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let front = TlsFront::of(&registry.proxy.address);
    let member = registry.member().replace("http:", "https:").replace(&registry.proxy.address, &front.address);
    let pipeline = |more: &str| Pipeline::direct().reading(&topic.line(&format!("{member}{more}"))).source(AVRO);
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    let job = Job::new(pipeline(""));
    job.run(&[]).exits(1).says("`registry_ca`").never_says("is unavailable").never_says(Registry::PASSWORD);

    job.write("ca.pem", std::fs::read(variable("KAFKA_CA")).unwrap());
    job.set_pipeline(pipeline(r#", registry_ca = "ca.pem""#));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"k": "a", "ts": 1})]);
}

#[test]
fn a_password_may_be_given_as_it_is_or_percent_encoded() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    topic.send([Message::of(framed(registry.add("orders", order()), FIRST))]);
    for password in [Registry::PASSWORD, "open%2Fse%23sa%40me%3F"] {
        let job = Job::new(reading(&topic, &registry).to_string().replace(Registry::PASSWORD, password));
        job.run(UNTIL_IDLE).succeeds().says("1 out").never_says(password);
    }
}
