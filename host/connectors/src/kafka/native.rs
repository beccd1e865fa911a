//! The two calls of librdkafka that its Rust wrapper lacks.
#![expect(unsafe_code, reason = "the wrapper gives no topic ids, and sets OAuth tokens only while it is polled")]

use std::ffi::{CStr, CString};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::NativeClient;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

/// Returns 0 if the broker gives topics no ids.
pub fn topic_id(client: &NativeClient, topic: &str, wait: Duration) -> KafkaResult<u128> {
    let topic = CString::new(topic)?;
    // SAFETY: The request copies the name. The queue and the event are ours, and are each destroyed once. librdkafka
    // drops an answer that comes after its queue has gone.
    let id = unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
        let queue = c::rd_kafka_queue_new(client.ptr());
        c::rd_kafka_DescribeTopics(client.ptr(), topics, ptr::null(), queue);
        c::rd_kafka_TopicCollection_destroy(topics);
        let event = c::rd_kafka_queue_poll(queue, wait.as_millis() as i32);
        let id = if event.is_null() { Err(Code::OperationTimedOut) } else { id_in(event) };
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_queue_destroy(queue);
        id
    };
    id.map_err(KafkaError::MetadataFetch)
}

/// # Safety
///
/// `event` must be a live answer to `DescribeTopics`.
unsafe fn id_in(event: *mut c::rd_kafka_event_t) -> Result<u128, Code> {
    let check = |code: Code| if code == Code::NoError { Ok(()) } else { Err(code) };
    // SAFETY: All of these point into the event. The list is read only if it has a member, and a null error is no error.
    unsafe {
        check(c::rd_kafka_event_error(event).into())?;
        let mut count = 0;
        let topics =
            c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event), &mut count);
        let topic = if count == 1 { *topics } else { return Err(Code::BadMessage) };
        check(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(topic)).into())?;
        let id = c::rd_kafka_TopicDescription_topic_id(topic);
        let high = c::rd_kafka_Uuid_most_significant_bits(id) as u64;
        let low = c::rd_kafka_Uuid_least_significant_bits(id) as u64;
        Ok(u128::from(high) << 64 | u128::from(low))
    }
}

/// `extensions` alternates names and values. `expires_at` is in milliseconds since 1970.
pub fn set_token(client: &NativeClient, token: &CStr, expires_at: i64, extensions: &[CString]) -> Result<(), Code> {
    let mut extensions: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    // The error text is not used, since it may quote the token.
    let mut words = [0; 256];
    // SAFETY: librdkafka copies the strings, and is given each buffer with its length.
    let code = unsafe {
        c::rd_kafka_oauthbearer_set_token(
            client.ptr(),
            token.as_ptr(),
            expires_at,
            c"tidemill".as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            words.as_mut_ptr(),
            words.len(),
        )
    };
    match code.into() {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}
