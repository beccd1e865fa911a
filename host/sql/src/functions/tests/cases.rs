//! The edge cases of each family. The reference page has an ordinary case of each function.
//!
//! `MAX` and `MIN` are the ends of BIGINT, a number with an `e` is a DOUBLE, and `MILLIS` and `MONTHS` are intervals.

use super::docs::words;
use super::{check, check_in, names};

#[test]
fn every_function_has_a_case() {
    let tested: Vec<_> = words(include_str!("cases.rs")).collect();
    let missing: Vec<_> = names().into_iter().filter(|name| !tested.contains(name)).collect();
    assert!(missing.is_empty(), "{missing:?} have no case");
}

#[test]
fn strings() {
    check(
        r#"
        UPPER('straße') => "STRASSE"
        UPPER(NULL) => null
        UPPER(1) => !CAST(... AS STRING)
        LOWER('ÉCOLE A') => "école a"
        LOWER('A TEXT THAT IS TOO LONG TO BE INLINE') => "a text that is too long to be inline"
        INITCAP('éLAN o''neil 1ST') => "Élan O'Neil 1st"
        CHAR_LENGTH('a😀é') => 3
        CHARACTER_LENGTH('') => 0
        LENGTH('abc') => 3
        CONCAT('a') => "a"
        CONCAT('a', NULL) => null
        CONCAT_WS(NULL, 'a') => null
        CONCAT_WS('-', NULL, '', 'b', NULL) => "-b"
        CONCAT_WS('-') => ""
        SUBSTRING('héllo', 2, 3) => "éll"
        SUBSTRING('héllo', 0, 2) => "hé"
        SUBSTRING('héllo', -4) => "éllo"
        SUBSTRING('héllo', -6) => ""
        SUBSTRING('héllo', 6) => ""
        SUBSTRING('héllo', 2, -1) => null
        SUBSTRING('héllo', 2.0, MAX) => "éllo"
        SUBSTR('héllo', MIN, MAX) => ""
        SUBSTR('héllo', MAX, MAX) => ""
        LEFT('éa', 1) => "é"
        LEFT('éa', -1) => ""
        LEFT('éa', MAX) => "éa"
        RIGHT('aé', 1) => "é"
        RIGHT('aé', MIN) => ""
        RIGHT('aé', MAX) => "aé"
        OVERLAY('héllo', 'ää', 2) => "häälo"
        OVERLAY('héllo', 'x', 2, 0) => "hxéllo"
        OVERLAY('héllo', 'x', 2, MAX) => "hx"
        OVERLAY('héllo', 'x', 0) => "héllo"
        OVERLAY('héllo', 'x', 6) => "héllo"
        TRIM('  a b ') => "a b"
        BTRIM('éxaxé', 'xé') => "a"
        BTRIM(' a', '') => " a"
        LTRIM(' a ') => "a "
        RTRIM(' a ') => " a"
        LPAD('é', 4, 'äb') => "äbäé"
        LPAD('héllo', 2, 'x') => "hé"
        LPAD('a', -1, 'x') => null
        LPAD('a', 3, '') => null
        RPAD('a', 3) => "a  "
        RPAD('a', 0, 'x') => ""
        REPLACE('aaa', 'aa', 'é') => "éa"
        REPLACE('aé', '', '-') => "-a-é-"
        REPEAT('a', -1) => ""
        REPEAT('', MAX) => ""
        REVERSE('aé😀') => "😀éa"
        TRANSLATE('àbca', 'àaba', 'a1') => "ac1"
        TRANSLATE('abc', NULL, 'x') => "abc"
        TRANSLATE('abc', 'a', NULL) => "bc"
        TRANSLATE(NULL, 'a', 'b') => null
        POSITION('l', 'héllo') => 3
        POSITION('', 'a') => 1
        POSITION('x', 'a') => 0
        LOCATE('l', 'héllo', 4) => 4
        LOCATE('l', 'héllo', MIN) => 3
        LOCATE('l', 'héllo', MAX) => 0
        INSTR('héllo', 'o') => 5
        STARTSWITH('é', '') => true
        ENDSWITH('aé', 'é') => true
        ASCII('') => 0
        ASCII('é') => 233
        CHR(353) => "a"
        CHR(233) => "é"
        CHR(-1) => ""
        SPLIT('aé', '') => ["a","é"]
        SPLIT('', ',') => []
        SPLIT('::"::', '::') => ["","\"",""]
        SPLIT_INDEX('https://a.b/é/d', '/', 3) => "é"
        SPLIT_INDEX('a/', '/', 1) => ""
        SPLIT_INDEX('a/', '/', 2) => null
        SPLIT_INDEX('a/b', '/', -1) => null
        SPLIT_INDEX('a/b', '/', MAX) => null
        SPLIT_INDEX('', '/', 0) => null
        SPLIT_INDEX('aébéc', 'é', 2) => "c"
        SPLIT_INDEX('a b', '', 1) => "b"
        SPLIT_INDEX('a,b', 44, 1) => "b"
        SPLIT_INDEX('a,b', 256, 0) => null
        IS_DIGIT('-1') => false
        IS_DIGIT('') => false
        IS_DIGIT(NULL) => false
        IS_DIGIT(12) => true
        IS_DIGIT(1.5) => false
        IS_ALPHA('éa') => true
        IS_ALPHA(1) => false
        IS_DECIMAL('.5') => true
        IS_DECIMAL('inf') => false
        IS_DECIMAL('1.2.3') => false
        IS_DECIMAL(1.5) => true
        "#,
    );
}

#[test]
fn results_are_bounded() {
    check(
        r#"
        LENGTH(REPEAT('ab', 8388608)) => 16777216
        REPEAT('ab', 8388609) => !REPEAT: the result would be longer than the limit of 16 MiB
        REPEAT('ab', MAX) => !16 MiB
        LPAD('a', MAX, 'x') => !16 MiB
        RPAD('a', 5000000, '😀') => !16 MiB
        REPLACE(REPEAT('a', 100000), 'a', REPEAT('b', 100000)) => !16 MiB
        REGEXP_REPLACE(REPEAT('a', 100000), '', REPEAT('b', 100000)) => !16 MiB
        CONCAT(REPEAT('a', 9000000), REPEAT('a', 9000000)) => !16 MiB
        ARRAY[REPEAT('a', 9000000), REPEAT('a', 9000000)] => !16 MiB
        ARRAY_JOIN(SPLIT(REPEAT('a', 1000), ''), REPEAT('b', 100000)) => !16 MiB
        TO_BASE64(REPEAT('a', 13000000)) => !16 MiB
        REGEXP('a', '(a{1000}){1000}') => !size limit
        DATE_FORMAT('2024-03-01', REPEAT('[', 100000)) => !longer than the limit
        JSON_VALUE('1', CONCAT('$', REPEAT('[0]', 200))) => !more than 128 steps
        IS_JSON(REPEAT('[', 100000)) => false
        "#,
    );
}

#[test]
fn sql_patterns() {
    check(
        r#"
        LIKE('', '') => true
        LIKE('', '%') => true
        LIKE('abc', 'ab') => false
        LIKE('abc', 'a%') => true
        LIKE('abc', '%b') => false
        LIKE('a', 'a%a') => false
        LIKE('xaéby', '%a%%b%') => true
        LIKE('xbay', '%a%b%') => false
        LIKE('aba', '%ab%ba%') => false
        LIKE('é😀', '__') => true
        LIKE(CONCAT('a', CHR(10)), 'a_') => true
        LIKE('ab', '._') => false
        LIKE('a\b', 'a\%') => true
        LIKE('a%', 'a!%', '!') => true
        LIKE('ab', 'a!_', '!') => false
        LIKE('a!', 'a!!', '!') => true
        LIKE('a', 'a!', '!') => !ends with its escape character
        LIKE('a', 'a', '!!') => !one character
        LIKE('a', 'a', NULL) => null
        LIKE('A', 'a') => false
        ILIKE('ÉCOLE', 'éc_l%') => true
        ILIKE('xécole', 'é%') => false
        SIMILAR('abc', '%(b|d)%') => true
        SIMILAR('abc', 'a|c') => false
        SIMILAR('abc', 'a.c') => false
        SIMILAR('aab', 'a{2}b?') => true
        SIMILAR('a1', '[[:ALPHA:]][^a-z]') => true
        SIMILAR('x', '[%_]') => false
        SIMILAR('a+', 'a#+', '#') => true
        "#,
    );
}

#[test]
fn regular_expressions() {
    check(
        r#"
        REGEXP('abc', '^b') => false
        REGEXP('abc', '') => false
        REGEXP('٣é', '[\d\w]') => false
        REGEXP('é ', '^\W\s$') => true
        REGEXP('<a.b>', '\<\Qa.b\E\>') => true
        REGEXP('axb', '\Qa.b') => false
        REGEXP('a!', '\p{Alpha}\P{Alnum}') => true
        REGEXP('é', '\p{L}') => true
        REGEXP('\d', '^\\d$') => true
        REGEXP('ab', 'a(?=b)') => !look-around
        REGEXP_EXTRACT('a?x=1&channel_id=é7&y', '(&|^)channel_id=([^&]*)', 2) => "é7"
        REGEXP_EXTRACT('abc', 'b(c)') => "bc"
        REGEXP_EXTRACT('abc', '(x)?b', 1) => null
        REGEXP_EXTRACT('abc', '(b)', 2) => null
        REGEXP_EXTRACT('abc', '(b)', -1) => null
        REGEXP_SUBSTR('abc', 'x') => null
        REGEXP_EXTRACT_ALL('a1 b', '([a-z])(\d)?', 2) => ["1",null]
        REGEXP_EXTRACT_ALL('a1 b2', '\d', 0) => ["1","2"]
        REGEXP_EXTRACT_ALL('a1 b2', '\d') => null
        REGEXP_EXTRACT_ALL('a', '(\d)') => []
        REGEXP_REPLACE('ab', '(a)', '$1') => "$1b"
        REGEXP_REPLACE('ébc', 'b*', '-') => "-é--c-"
        REGEXP_COUNT('aaaa', 'aa') => 2
        REGEXP_COUNT('é😀', '') => 3
        REGEXP_INSTR('éé1', '\d') => 3
        REGEXP_INSTR('a', '\d') => 0
        STR_TO_MAP('') => {}
        STR_TO_MAP('a=1=2,b=,a=3,') => {"a":"3","b":""}
        STR_TO_MAP('a:1:2; é:2', ';\s*', ':') => {"a":"1:2","é":"2"}
        "#,
    );
}

#[test]
fn encodings() {
    check(
        r#"
        TO_BASE64('é') => "w6k="
        FROM_BASE64('w6k') => "é"
        FROM_BASE64('*') => !not Base64
        FROM_BASE64('/w==') => !not UTF-8
        HEX('é1') => "C3A931"
        HEX(-1) => "FFFFFFFFFFFFFFFF"
        BIN(0) => "0"
        MD5('') => "d41d8cd98f00b204e9800998ecf8427e"
        SHA1('abc') => "a9993e364706816aba3e25717850c26c9cd0d89d"
        SHA224('abc') => "23097d223405d8228642a477bda255b32aadbce4bda0b3f7e36c9da7"
        SHA256('abc') => "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        LEFT(SHA384('abc'), 16) => "cb00753f45a35e8b"
        LEFT(SHA512('abc'), 16) => "ddaf35a193617aba"
        LEFT(SHA2('abc', 256), 8) => "ba7816bf"
        SHA2('abc', 100) => !224, 256, 384 or 512
        URL_ENCODE('é +~*-._') => "%C3%A9+%2B%7E*-._"
        URL_DECODE('%c3%A9+%2B') => "é +"
        URL_DECODE('100%') => null
        URL_DECODE('%é') => null
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'PROTOCOL') => "https"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'AUTHORITY') => "u:p@Example.org:443"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'USERINFO') => "u:p"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'HOST') => "Example.org"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'FILE') => "/a/é?x=1&xy=2"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'PATH') => "/a/é"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'QUERY') => "x=1&xy=2"
        PARSE_URL('https://u:p@Example.org:443/a/é?x=1&xy=2#top', 'REF') => "top"
        PARSE_URL('http://example.org?xy=1&x=2', 'QUERY', 'x') => "2"
        PARSE_URL('http://example.org?x=1', 'HOST', 'x') => null
        PARSE_URL('http://example.org', 'QUERY') => null
        PARSE_URL('http://[2001:db8::1]:80/', 'HOST') => "[2001:db8::1]"
        PARSE_URL('example.org/a:b', 'HOST') => null
        "#,
    );
}

#[test]
fn numbers() {
    check(
        r#"
        ABS(-3) => 3
        ABS(-1.5e0) => 1.5
        ABS(MIN) => !does not fit a BIGINT
        ABS(-9223372036854775808.0) => 9223372036854775808
        ABS(NULL) => null
        ABS('1') => !CAST(... AS DOUBLE)
        SIGN(0.001) => 1
        SIGN(0) => 0
        ARRAY_POSITION(ARRAY[-1e0, 0e0, 1e0], SIGN(0e0)) => 2
        MOD(7, -3) => 1
        MOD(MIN, -1) => 0
        MOD(7.5, 2) => 1.5
        MOD(7.5e0, 2) => 1.5
        MOD(1, 0) => !zero
        MOD(NULL, 2) => null
        ROUND(2.5) => 3
        ROUND(-2.5) => -3
        ROUND(1250, -2) => 1300
        ROUND(1250, MIN) => 0
        ROUND(1.25, MAX) => 1.25
        ROUND(MAX, -1) => !does not fit a BIGINT
        ROUND(2.675e0, 2) => 2.68
        ROUND(1.7976931348623157e308, -308) => !not a finite number
        TRUNCATE(-2.79) => -2
        TRUNCATE(1299, -2) => 1200
        TRUNCATE(0.29e0, 2) => 0.29
        FLOOR(-0.1) => -1
        FLOOR(2.9) => 2
        FLOOR(MIN) => -9223372036854775808
        CEIL(-0.1) => 0
        CEILING(12345678901234567890.1) => 12345678901234567891
        ARRAY_POSITION(ARRAY[-3e0, -2e0], FLOOR(-2.5e0)) => 1
        ARRAY_POSITION(ARRAY[-3e0, -2e0], CEIL(-2.5e0)) => 2
        ARRAY_POSITION(ARRAY[-3e0, -2e0], ROUND(-2.5e0)) => 1
        POWER(0.5, 3) => 0.125
        POW(10, 400) => !not a finite number
        SQRT(-1) => !SQRT: the result is NaN
        ROUND(EXP(-1), 4) => 0.3679
        LN(0) => !not a finite number
        ROUND(LOG(10), 4) => 2.3026
        ROUND(LOG(4, 8), 4) => 1.5
        ROUND(LOG2(10), 4) => 3.3219
        ROUND(LOG10(5), 4) => 0.699
        ROUND(SIN(2), 4) => 0.9093
        ROUND(COS(2), 4) => -0.4161
        ROUND(TAN(2), 4) => -2.185
        ROUND(COT(2), 4) => -0.4577
        ROUND(ASIN(0.5), 4) => 0.5236
        ROUND(ACOS(0.5), 4) => 1.0472
        ROUND(ATAN(0.5), 4) => 0.4636
        ROUND(ATAN2(1, -2), 4) => 2.6779
        ROUND(SINH(2), 4) => 3.6269
        ROUND(COSH(2), 4) => 3.7622
        ROUND(TANH(2), 4) => 0.964
        ROUND(DEGREES(2), 4) => 114.5916
        ROUND(RADIANS(90), 4) => 1.5708
        ROUND(PI(), 2) => 3.14
        E() => 2.718281828459045
        GREATEST(1, 2.5e0, 2.25) => 2.5
        GREATEST(1, NULL) => null
        GREATEST('2024-04-01', DATE '2024-03-01') => "2024-04-01"
        GREATEST(1, TRUE) => !values of one type
        LEAST('é', 'z') => "z"
        LEAST(ARRAY[1], ARRAY[2]) => !have no order
        BITAND(-1, 5) => 5
        BITOR(12, 10) => 14
        BITXOR(12, 10) => 6
        BITNOT(0) => -1
        RAND() => !the same results
        UUID() => !the same results
        "#,
    );
}

#[test]
fn fields_of_times() {
    check(
        r#"
        YEAR('1969-12-31 23:59:59.999') => 1969
        QUARTER(DATE '2024-12-31') => 4
        MONTH(DATE '2024-02-29') => 2
        WEEK(DATE '2021-01-03') => 53
        DAYOFYEAR(DATE '2024-12-31') => 366
        DAYOFMONTH(DATE '9999-12-31') => 31
        DAY(DATE '0001-01-02') => 2
        DAYOFWEEK(DATE '2024-03-03') => 1
        HOUR('1969-12-31 23:59:59.999') => 23
        HOUR(DATE '2024-03-03') => 0
        MINUTE(TIME '10:20:30') => 20
        SECOND('1969-12-31 23:59:59.999') => 59
        YEAR(NULL) => null
        EXTRACT('ISOYEAR', DATE '2021-01-03') => 2020
        EXTRACT('ISODOW', DATE '2024-03-03') => 7
        EXTRACT('CENTURY', DATE '2000-12-31') => 20
        EXTRACT('MILLENNIUM', DATE '2001-01-01') => 3
        EXTRACT('DECADE', DATE '2024-01-01') => 202
        EXTRACT('milliseconds', '2024-03-01 10:00:09.120') => 120
        EXTRACT('MICROSECOND', '2024-03-01 10:00:09.120') => 120000
        EXTRACT('EPOCH', '1969-12-31 23:59:59.999') => -1
        EXTRACT('DAY', MILLIS '-93600000') => -1
        EXTRACT('HOUR', MILLIS '-93600000') => -2
        EXTRACT('MONTH', MONTHS '14') => 2
        EXTRACT('YEAR', MILLIS '1') => !has only DAY
        EXTRACT('YEAR', TIME '10:00:00') => !has no date
        EXTRACT('FORTNIGHT', DATE '2024-01-01') => !use one of
        "#,
    );
}

#[test]
fn arithmetic_on_times() {
    check(
        r#"
        FLOOR(TIMESTAMP '1969-12-31 23:59:59.999', 'MINUTE') => "1969-12-31T23:59:00.000Z"
        FLOOR(DATE '2024-03-09', 'WEEK') => "2024-03-03"
        FLOOR(DATE '2024-06-30', 'QUARTER') => "2024-04-01"
        FLOOR(DATE '2000-06-30', 'CENTURY') => "1901-01-01"
        FLOOR(TIME '10:20:30', 'HOUR') => "10:00:00.000"
        CEIL(TIMESTAMP '2024-12-31 00:00:00', 'DAY') => "2024-12-31T00:00:00.000Z"
        CEIL(TIMESTAMP '2024-12-31 00:00:00.001', 'YEAR') => "2025-01-01T00:00:00.000Z"
        CEIL(DATE '9999-12-30', 'YEAR') => !outside the years
        DATE_TRUNC('week', DATE '2024-03-03') => "2024-02-26"
        DATE_TRUNC('month', '2024-03-09 10:00:00') => "2024-03-01T00:00:00.000Z"
        LAST_DAY('2023-02-01 10:00:00') => "2023-02-28"
        TIMESTAMPADD('YEAR', -1, DATE '2024-02-29') => "2023-02-28"
        TIMESTAMPADD('WEEK', 1, DATE '2024-02-29') => "2024-03-07"
        TIMESTAMPADD('HOUR', 1, DATE '2024-02-29') => "2024-02-29T01:00:00.000Z"
        HOUR(TIMESTAMPADD('HOUR', -2, TIME '01:00:00')) => 23
        TIMESTAMPADD('SECOND', MAX, '2024-02-29') => !outside the years
        TIMESTAMPADD('DAY', MIN, '2024-02-29') => !outside the years
        TIMESTAMPADD('YEAR', MAX, '2024-02-29') => !outside the years
        TIMESTAMPDIFF('HOUR', '2024-03-01 10:00:00', '2024-03-01 08:00:01') => -1
        TIMESTAMPDIFF('DAY', DATE '2024-03-01', '2024-03-02 23:59:59') => 1
        TIMESTAMPDIFF('MONTH', DATE '2024-01-31', DATE '2024-02-29') => 1
        TIMESTAMPDIFF('MONTH', '2024-01-15 10:00:00', '2024-02-15 09:59:59') => 0
        TIMESTAMPDIFF('YEAR', DATE '2024-03-01', DATE '2022-03-02') => -1
        TIMESTAMPDIFF('MINUTE', TIME '10:00:00', TIME '11:30:00') => 90
        "#,
    );
}

#[test]
fn times_as_text() {
    check(
        r#"
        DATE_FORMAT(TIMESTAMP '2024-03-01 00:05:09.012', 'yy M d H k K h a S SSSSSS') => "24 3 1 0 24 0 12 AM 0 012000"
        DATE_FORMAT(DATE '2024-12-30', 'EEEE E MMMM DDD Q YYYY-ww') => "Monday Mon December 365 4 2025-01"
        DATE_FORMAT(DATE '0001-02-03', 'yyyy''年''MM ''o''''k'' XXX xx VV') => "0001年02 o'k Z +0000 UTC"
        DATE_FORMAT('2024-03-01T10:00:00+02:00', 'HH:mm') => "08:00"
        DATE_FORMAT('soon', 'HH') => null
        DATE_FORMAT(DATE '2024-03-01', 'yyyy-MM-ddTHH') => !has T, which is not a supported pattern
        DATE_FORMAT(DATE '2024-03-01', '''a') => !not closed
        FROM_UNIXTIME(-1) => "1969-12-31 23:59:59"
        FROM_UNIXTIME(86400, 'yyyyMMdd') => "19700102"
        FROM_UNIXTIME(MAX) => !outside the years
        TO_TIMESTAMP('2024-3-1 9:05:00.5') => "2024-03-01T09:05:00.500Z"
        TO_TIMESTAMP('2024-03-01T09:05:00.123456789Z') => "2024-03-01T09:05:00.123Z"
        TO_TIMESTAMP('2024-03-01') => "2024-03-01T00:00:00.000Z"
        TO_TIMESTAMP('2023-02-29') => null
        TO_TIMESTAMP('2024-03-01 24:00:00') => null
        TO_TIMESTAMP('2024-03-01 10:60:00') => null
        TO_TIMESTAMP('2024-03-01 10:00:00 é') => null
        TO_TIMESTAMP('20240301090500120', 'yyyyMMddHHmmssSSS') => "2024-03-01T09:05:00.120Z"
        TO_TIMESTAMP('01/mar/24:12:30 AM -0130', 'dd/MMM/yy:hh:mm a Z') => "2024-03-01T02:00:00.000Z"
        TO_TIMESTAMP('Fri 2024-061 1 PM Asia/Tokyo', 'E yyyy-DDD h a VV') => "2024-03-01T04:00:00.000Z"
        TO_TIMESTAMP('2024-03-01 10:00:00.5', 'yyyy-MM-dd HH:mm:ss') => "2024-03-01T10:00:00.500Z"
        TO_TIMESTAMP(TIMESTAMP '2024-03-01 10:00:00', 'dd/MM') => "2024-03-01T10:00:00.000Z"
        TO_TIMESTAMP_LTZ(-1) => "1969-12-31T23:59:59.999Z"
        TO_TIMESTAMP_LTZ(1.5, 0) => "1970-01-01T00:00:01.500Z"
        TO_TIMESTAMP_LTZ(1.001e0, 0) => "1970-01-01T00:00:01.001Z"
        TO_TIMESTAMP_LTZ(1999, 6) => "1970-01-01T00:00:00.001Z"
        TO_TIMESTAMP_LTZ(MAX, 0) => null
        TO_TIMESTAMP_LTZ(1, 10) => !the precision is 10
        TO_TIMESTAMP_LTZ(TIMESTAMP '2024-03-01 10:00:00', 3) => "2024-03-01T10:00:00.000Z"
        TO_DATE('2024-03-01 23:00:00') => "2024-03-01"
        TO_DATE('01.03.2024 23:00', 'dd.MM.yyyy') => "2024-03-01"
        TO_DATE('01.03.20245', 'dd.MM.yyyy') => null
        TO_DATE('1 March') => null
        UNIX_TIMESTAMP('1970-01-01 08:00:01.001 +0800', 'yyyy-MM-dd HH:mm:ss.SSS X') => 1
        UNIX_TIMESTAMP(TIMESTAMP '1969-12-31 23:59:59.999') => -1
        UNIX_TIMESTAMP('never') => null
        CONVERT_TZ('2024-01-01 00:00:00', 'UTC', 'GMT-5') => "2023-12-31 19:00:00"
        CONVERT_TZ('2024-01-01 00:00:00', 'Asia/Kolkata', 'UTC') => "2023-12-31 18:30:00"
        CONVERT_TZ('2024-01-01 00:00:00', 'UTC', 'Mars/Olympus') => !not a time zone
        "#,
    );
}

/// In Paris, the clocks skipped 02:00 to 03:00 on 31 March 2024, and repeated it on 27 October.
#[test]
fn times_when_the_clocks_change() {
    check_in(
        "Europe/Paris",
        r#"
        HOUR(TO_TIMESTAMP('2024-03-31T00:59:59Z')) => 1
        HOUR(TO_TIMESTAMP('2024-03-31T01:00:00Z')) => 3
        YEAR(TO_TIMESTAMP('2023-12-31T23:00:00Z')) => 2024
        DAYOFMONTH(DATE '2024-03-31') => 31
        EXTRACT('EPOCH', TO_TIMESTAMP_LTZ(5, 0)) => 5
        TO_DATE(TO_TIMESTAMP('2023-12-31T23:00:00Z')) => "2024-01-01"
        TO_TIMESTAMP('2024-03-31 02:30:00') => "2024-03-31T01:30:00.000Z"
        TO_TIMESTAMP('2024-10-27 02:30:00') => "2024-10-27T00:30:00.000Z"
        UNIX_TIMESTAMP('1970-01-01 01:00:00') => 0
        FROM_UNIXTIME(0) => "1970-01-01 01:00:00"
        DATE_FORMAT(TO_TIMESTAMP('2024-10-27T00:30:00Z'), 'HH:mm X z VV') => "02:30 +02 CEST Europe/Paris"
        DATE_FORMAT(TO_TIMESTAMP('2024-10-27T01:30:00Z'), 'HH:mm XXX z') => "02:30 +01:00 CET"
        DATE_FORMAT(DATE '2024-03-31', 'dd HH') => "31 00"
        FLOOR(TO_TIMESTAMP('2024-10-27T01:30:00Z'), 'HOUR') => "2024-10-27T01:00:00.000Z"
        CEIL(TO_TIMESTAMP('2024-10-27T00:30:00Z'), 'HOUR') => "2024-10-27T01:00:00.000Z"
        FLOOR(TIMESTAMP '2024-03-31 12:00:00', 'DAY') => "2024-03-30T23:00:00.000Z"
        CEIL(TIMESTAMP '2024-03-31 12:00:00', 'DAY') => "2024-03-31T22:00:00.000Z"
        HOUR(TIMESTAMPADD('DAY', 1, '2024-03-30 12:00:00')) => 12
        HOUR(TIMESTAMPADD('HOUR', 24, '2024-03-30 12:00:00')) => 13
        TIMESTAMPDIFF('DAY', '2024-03-30 12:00:00', '2024-03-31 12:00:00') => 1
        TIMESTAMPDIFF('HOUR', '2024-03-30 12:00:00', '2024-03-31 12:00:00') => 23
        "#,
    );
    // That day began at 01:00.
    check_in("America/Sao_Paulo", r#"DATE_TRUNC('day', '2018-11-04 12:00:00') => "2018-11-04T03:00:00.000Z""#);
    check_in("Asia/Kolkata", r#"DATE_TRUNC('hour', '2024-01-01 12:45:00') => "2024-01-01T06:30:00.000Z""#);
}

#[test]
fn json() {
    check(
        r#"
        JSON_VALUE(' {"a": {"b c": "\u00e9"}} ', 'lax $.a[''b c'']') => "é"
        JSON_VALUE('{"a.b": true}', 'strict $."a.b"') => "true"
        JSON_VALUE('{"a": 1, "a": 2.50}', '$.a') => "2.50"
        JSON_VALUE('[1, 2]', '$[-1]') => "2"
        JSON_VALUE('[1, 2]', '$[-9223372036854775808]') => null
        JSON_VALUE('[1, 2]', '$[2]') => null
        JSON_VALUE('[1]', '$[*]') => null
        JSON_VALUE('{"a": null}', '$.a') => null
        JSON_VALUE('{"a": [1]}', '$.a') => null
        JSON_VALUE('{"a": 1', '$.a') => null
        JSON_VALUE(' 7 ', '$') => "7"
        JSON_VALUE(MAP['a', ARRAY[4]], '$.a[0]') => "4"
        JSON_VALUE('{}', '$..a') => !not supported at '..a'
        JSON_VALUE('{}', '$[?(@.a)]') => !not supported
        JSON_QUERY('{"a": { "b": "x \" y\\", "c": 1 }}', '$.a') => "{\"b\":\"x \\\" y\\\\\",\"c\":1}"
        JSON_QUERY('[{"n": 1}, {}, {"n": [2]}]', '$[*].n') => "[1,[2]]"
        JSON_QUERY('{"a": 1, "b": 2}', '$.*') => "[1,2]"
        JSON_QUERY('{"a": 1}', '$.a') => null
        JSON_EXISTS('{"a": [0]}', '$.a[0]') => true
        JSON_EXISTS('{"a": null}', '$.a') => false
        JSON_EXISTS('{', '$') => false
        JSON_EXISTS(NULL, '$') => null
        IS_JSON('"é"') => true
        IS_JSON('1 2') => false
        IS_JSON(NULL) => false
        JSON_OBJECT() => "{}"
        JSON_OBJECT('b', NULL, 'a', ARRAY[1], 'c', 1, 'c', 'x') => "{\"a\":[1],\"b\":null,\"c\":\"x\"}"
        JSON_OBJECT('a', JSON(JSON_OBJECT('b', 1))) => "{\"a\":{\"b\":1}}"
        JSON_OBJECT(NULL, 1) => !a key is NULL
        JSON_OBJECT('a') => !in pairs
        JSON_ARRAY() => "[]"
        JSON_ARRAY('[1]', DATE '2024-03-01') => "[\"[1]\",\"2024-03-01\"]"
        JSON('{ "a": 1 }') => {"a":1}
        JSON(' ') => null
        JSON('{') => !is not JSON
        JSON_STRING(NULL) => null
        JSON_STRING(1.5) => "1.5"
        JSON_QUOTE(CHR(10)) => "\"\\n\""
        JSON_UNQUOTE('"\u00e9"') => "é"
        JSON_UNQUOTE('"a') => "\"a"
        "#,
    );
}

#[test]
fn collections() {
    check(
        r#"
        ARRAY[] => []
        ARRAY[1, 2.5, NULL] => [1,2.5,null]
        ARRAY[ARRAY['é'], NULL] => [["é"],null]
        ARRAY[1, TRUE] => !values of one type
        MAP['a', 1, 'b', NULL, 'a', 3] => {"a":3,"b":null}
        MAP[1, 1] => !STRING keys
        MAP[NULL, 1] => !a key is NULL
        ROW(NULL, ARRAY[1]) => {"EXPR$0":null,"EXPR$1":[1]}
        CARDINALITY(ARRAY[]) => 0
        CARDINALITY(MAP['a', 1]) => 1
        CARDINALITY(NULL) => null
        ELEMENT(ARRAY[]) => null
        ELEMENT(ARRAY[TIMESTAMP '2024-03-01 10:00:00']) => "2024-03-01T10:00:00.000Z"
        ELEMENT(ARRAY[1, 2]) => !has 2 elements
        ARRAY_CONTAINS(ARRAY[1, NULL], NULL) => true
        ARRAY_CONTAINS(ARRAY[1], NULL) => false
        ARRAY_CONTAINS(NULL, 1) => null
        ARRAY_CONTAINS(ARRAY[1], 1.5) => false
        ARRAY_CONTAINS(ARRAY[1], 1e0) => true
        ARRAY_CONTAINS(ARRAY[DATE '2024-03-01'], '2024-03-01') => true
        ARRAY_POSITION(ARRAY['a', 'é', 'é'], 'é') => 2
        ARRAY_POSITION(ARRAY['a'], 'b') => 0
        ARRAY_POSITION(ARRAY['a', NULL], NULL) => null
        ARRAY_JOIN(ARRAY[NULL, 1, NULL, 2], '+') => "1+2"
        ARRAY_JOIN(ARRAY['a'], '+', NULL) => null
        ARRAY_DISTINCT(ARRAY[NULL, 1.0, 1, NULL]) => [null,1]
        ARRAY_MIN(ARRAY[10, NULL, 9.5]) => 9.5
        ARRAY_MAX(ARRAY[NULL]) => null
        ARRAY_MAX(ARRAY[ARRAY[1]]) => !have no order
        MAP_KEYS(MAP['"', 1]) => ["\""]
        MAP_VALUES(MAP['a', 1, 'b', NULL]) => [1,null]
        MAP_VALUES(ARRAY[1]) => !MAP_VALUES takes (MAP)
        "#,
    );
}
