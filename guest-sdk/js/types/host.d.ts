// The parts of operator.wit that the SDK uses, as componentize-js presents them.

import type { Clock, Level } from "./index.js";

export interface Declaration {
  name: string;
  version: number;
  encoding: string;
  ttl?: { millis: bigint; clock: Clock; refreshOnRead: boolean };
}

export interface ValueHandle {
  get(): Uint8Array | undefined;
  put(value: Uint8Array): void;
  clear(): void;
}

export interface ListHandle {
  append(value: Uint8Array): void;
  read(start: bigint | undefined, limit: number): { data: Uint8Array; ends: Uint32Array; next?: bigint };
  clear(): void;
}

/** Keys and values, end to end. */
export interface Pairs {
  data: Uint8Array;
  keyEnds: Uint32Array;
  valueEnds: Uint32Array;
}

export type Direction = "ascending" | "descending";

export interface MapHandle {
  get(key: Uint8Array): Uint8Array | undefined;
  put(key: Uint8Array, value: Uint8Array): void;
  remove(key: Uint8Array): void;
  scan(
    start: Uint8Array | undefined,
    end: Uint8Array | undefined,
    direction: Direction,
    limit: number,
  ): Pairs & { more: boolean };
  clear(): void;
}

export interface TimerHandle {
  id(): number;
  set(time: bigint): void;
  cancel(time: bigint): void;
}

export interface OutputHandle {
  emit(value: Uint8Array): void;
  emitRecord(key: Uint8Array | undefined, value: Uint8Array | undefined, time: bigint): void;
}

export interface Single {
  key: Uint8Array;
  value?: Uint8Array;
  time: bigint;
  watermark: bigint;
  input: number;
}

export interface Fired {
  timer: number;
  time: bigint;
  watermark: bigint;
  key: Uint8Array;
}

export type Item =
  | { tag: "event" | "tombstone" | "other"; val: number }
  | { tag: "single"; val: Single }
  | { tag: "timer"; val: Fired }
  | { tag: "end" };

export interface Batch extends Pairs {
  times: BigInt64Array;
  watermarks: BigInt64Array;
  inputs: Uint16Array;
}

export interface Entry {
  state: string;
  version: number;
  key: Uint8Array;
  mapKey?: Uint8Array;
  value: Uint8Array;
}

export interface Host {
  state: {
    ValueState: new (declaration: Declaration) => ValueHandle;
    ListState: new (declaration: Declaration) => ListHandle;
    MapState: new (declaration: Declaration, keyEncoding: string) => MapHandle;
    Timer: new (name: string, clock: Clock) => TimerHandle;
  };
  flow: {
    next(): Item;
    fail(message: string): void;
    select(fields: string[]): void;
    expect(fields: string[], advice: string): void;
    inputNames(): string[];
    processingTime(): bigint;
    ending(): boolean;
    log(level: Level, message: string): void;
    Output: new (name: string) => OutputHandle;
    Counter: new (name: string) => { add(amount: bigint): void };
  };
}
