"""Writes and reads JSON on the broker that `scripts/services` started."""

import json
import os
from collections.abc import Iterable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from common import PATIENCE_SECONDS

Record = dict[str, Any]


class Topic:
    def __init__(self, name: str, partitions: int = 1) -> None:
        """Creates the topic."""
        self.name = name
        self._partitions = partitions
        self._written = 0
        self._settings: dict[str, Any] = {"bootstrap.servers": os.environ["KAFKA_BROKERS"]}
        admin = AdminClient(self._settings)
        admin.create_topics([NewTopic(name, partitions, 1)])[name].result(PATIENCE_SECONDS)

    def write(self, records: Iterable[Record]) -> None:
        """Deals the records to the partitions in turn."""
        producer = Producer(self._settings | {"enable.idempotence": True})
        for record in records:
            partition = self._written % self._partitions
            producer.produce(self.name, json.dumps(record).encode(), partition=partition)
            self._written += 1
        assert producer.flush(PATIENCE_SECONDS) == 0

    def read(self) -> list[Record]:
        """Returns every committed record of a topic with one partition."""
        settings = {"group.id": "test", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer = Consumer(self._settings | settings | {"enable.auto.commit": False})
        consumer.assign([TopicPartition(self.name, 0, OFFSET_BEGINNING)])
        records: list[Record] = []
        try:
            while True:
                message = consumer.poll(PATIENCE_SECONDS)
                assert message is not None, f"topic {self.name} does not answer"
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    return records
                records.append(json.loads(message.value() or b"null"))
        finally:
            consumer.close()
