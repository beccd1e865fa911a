//! A user of the shared broker with no rights but those that a test gives it.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Topic, address, unique_name};

/// The numbers are those of Kafka's protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    TransactionalId = 5,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    DescribeConfigs = 10,
}

pub struct User(String);

impl User {
    /// A name that ends in `*` is a prefix.
    pub fn with(rights: &[(Operation, Resource, &str)]) -> Self {
        let user = Self(unique_name());
        rights.iter().for_each(|right| user.grant(*right));
        // The broker applies metadata in order, so once a later topic exists, these rights are in effect.
        drop(Topic::usual(1));
        user
    }

    /// The `kafka = ...` line by which this user reaches the topic.
    pub fn line(&self, topic: &Topic) -> String {
        let login = concat!(
            r#""security.protocol" = "SASL_PLAINTEXT", "sasl.mechanism" = "OAUTHBEARER", "#,
            r#""enable.sasl.oauthbearer.unsecure.jwt" = true"#
        );
        let members = format!(r#"properties = {{ {login}, "sasl.oauthbearer.config" = "principal={}" }}"#, self.0);
        topic.line_at(&address("KAFKA_OAUTH_BROKERS"), &members)
    }

    /// The client library has no call for it, so this is version 1 of the request `CreateAcls`, by hand.
    fn grant(&self, (operation, resource, name): (Operation, Resource, &str)) {
        const HEADER: [u8; 10] = [0, 30, 0, 1, 0, 0, 0, 0, 0, 0];
        const LITERAL: u8 = 3;
        const PREFIXED: u8 = 4;
        const ALLOW: u8 = 3;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let (name, pattern) = name.strip_suffix('*').map_or((name, LITERAL), |prefix| (prefix, PREFIXED));
        let request = [
            &HEADER[..],
            &1_u32.to_be_bytes(),
            &[resource as u8],
            &text(name),
            &[pattern],
            &text(&format!("User:{}", self.0)),
            &text("*"),
            &[operation as u8, ALLOW],
        ]
        .concat();
        let mut broker = TcpStream::connect(address("KAFKA_BROKERS")).unwrap();
        broker.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).unwrap();
        // Its length, the request's number, a pause and the count of results come before the error code.
        let mut answer = [0; 18];
        broker.read_exact(&mut answer).unwrap();
        assert_eq!(answer[16..], [0, 0], "the broker refused the right");
    }
}
