"""Makes random queries from a seed. Each has one right answer, whatever order an engine reads rows in."""

import random
from dataclasses import dataclass, field


def columns(integers="", texts="", truths=""):
    kinds = {"int": integers, "text": texts, "bool": truths}
    return [(name, kind) for kind, names in kinds.items() for name in names.split()]


TABLES = {
    "events": columns("launch block warp site mask address size flags value address2 barrier peers", "kind"),
    "launches": columns("id seq kernel stream node stack grid_x block_x shared_bytes", "nvtx", "cooperative recorded"),
    "kernels": columns("id arch pc size", "symbol", "entry"),
    "sites": columns('id kernel "offset" line', "file"),
    "memcpys": columns("seq stream src_address dst_address size src_slice_height", "direction", "is_async"),
    "allocations": columns("seq stack stream address size permissions", "memory", "freed"),
    "host_events": columns("seq stack stream object value", "kind"),
    "api_calls": columns("seq parent result stack start_ns end_ns", "name symbol"),
}
KEYS = [{"launch", "id"}, {"site", "id"}, {"kernel", "id"}, {"seq", "parent"}, {"address", "dst_address"}]
LIMITS = [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0)]
WORDS = ["", "a", "shared_load", "global_store", "device", "stream_sync", "cudaMalloc", "it''s", "é_%"]
PATTERNS = ["%", "%a%", "shared%", "%_load", "_____%", "cu%", "%E%", "a"]
TYPES = ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "UTINYINT", "UINTEGER", "UBIGINT"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
KINDS = ["int"] * 5 + ["text", "text", "bool", "float", "decimal"]


@dataclass
class Scope:
    """What an expression can name: (text, kind) pairs, and each table's `trace`."""

    columns: list
    traces: list = field(default_factory=list)
    subqueries: bool = True


@dataclass
class Query:
    text: str
    kinds: list
    # Whether the order of the rows is part of the answer.
    ordered: bool = False


class Generator:
    def __init__(self, seed, several):
        self.random = random.Random(seed)
        self.several = several
        self.names = 0
        self.named = {}
        self.subqueries_left = 2

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        """One of the options. One that is a function is called."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def literal(self, kind):
        if kind == "int":
            return str(
                self.pick(*LIMITS) if self.chance(0.08) else self.pick(0, 1, 2, 3, 4, 5, 16, 32, 100, 1024, -1, -7)
            )
        return {
            "text": f"'{self.pick(*WORDS)}'",
            "bool": self.pick("true", "false"),
            "float": self.pick("1e3", "25e-2", "-15e-1", "0e0"),
            "decimal": self.pick("0.5", "100.0", "0.1", "-2.25"),
        }[kind]

    def value(self, scope, kind, depth):
        own = [text for text, its_kind in scope.columns if its_kind == kind]
        if depth <= 0 or self.chance(0.25):
            if own and self.chance(0.8):
                name = self.pick(*own)
                return name.upper() if self.chance(0.03) else name
            return self.literal(kind)
        depth -= 1

        def of(kind):
            return self.value(scope, kind, depth)

        if self.chance(0.15):
            return self.pick(
                lambda: f"coalesce({of(kind)}, {of(kind)})",
                lambda: f"nullif({of(kind)}, {of(kind)})",
                lambda: f"CASE WHEN {of('bool')} THEN {of(kind)} WHEN {of('bool')} THEN NULL ELSE {of(kind)} END",
                lambda: f"CASE {of('int')} WHEN {of('int')} THEN {of(kind)} END",
                lambda: f"{self.pick('greatest', 'least')}({of(kind)}, {of(kind)})",
            )
        if kind in ("int", "bool") and scope.subqueries and self.subqueries_left and self.chance(0.15):
            self.subqueries_left -= 1
            return self.subquery(scope, kind)
        text = getattr(self, f"some_{kind}")(of)
        # Without parentheses, the two parsers must also agree on what binds first.
        return text if kind in ("int", "bool") and self.chance(0.15) else f"({text})"

    def some_int(self, of):
        return self.pick(
            *[lambda: f"{of('int')} {self.pick('+', '-', '*')} {of('int')}"] * 4,
            lambda: f"{of('int')} {self.pick('//', '%')} {self.pick('2', '7', '128', '-3')}",
            lambda: f"{of('int')} {self.pick('//', '%')} nullif({of('int')}, 0)",
            lambda: f"({of('int')} {self.pick('&', '|')} {of('int')})",
            lambda: f"({of('int')} & ~{self.pick(1, 127)})",
            lambda: f"(abs({of('int')}) {self.pick('<<', '>>')} {self.pick(0, 1, 5, 31, 32, 40)})",
            lambda: f"{self.pick('abs', 'sign', '-')}({of('int')})",
            lambda: f"bit_count(abs({of('int')}))",
            lambda: f"CAST({of(self.pick('int', 'bool', 'decimal'))} AS {self.pick(*TYPES)})",
            lambda: self.pick(f"length({of('text')})", f"strpos({of('text')}, 'a')"),
        )

    def some_float(self, of):
        return self.pick(
            lambda: f"{of(self.pick('int', 'decimal', 'float'))} / {of('int')}",
            lambda: f"{of('float')} * {of(self.pick('int', 'float'))}",
            lambda: f"pow({of('int')}, 2)",
            lambda: f"sqrt(abs({of('int')}))",
            lambda: f"CAST({of('int')} AS DOUBLE)",
            lambda: f"{self.pick('floor', 'ceil', 'round')}({of('int')} / 4)",
        )

    def some_decimal(self, of):
        return self.pick(
            lambda: f"{of('decimal')} {self.pick('+', '-', '*')} {of(self.pick('int', 'decimal'))}",
            lambda: f"round({of('decimal')}, {self.pick(0, 1, -1)})",
            lambda: f"{self.pick('floor', 'ceil', 'abs')}({of('decimal')})",
        )

    def some_text(self, of):
        return self.pick(
            lambda: f"{of('text')} || {of(self.pick('text', 'int'))}",
            lambda: f"concat({of('text')}, {of('int')}, {of('bool')})",
            lambda: f"{self.pick('upper', 'lower', 'trim')}({of('text')})",
            lambda: f"substr({of('text')}, {self.pick(0, 1, 3)}, {self.pick(0, 2, 5, -1)})",
            lambda: f"{self.pick('left', 'right')}({of('text')}, {self.pick(0, 3, -2)})",
            lambda: f"split_part({of('text')}, '_', {self.pick(1, 2, -1)})",
            lambda: f"replace({of('text')}, 'a', 'bb')",
            lambda: f"regexp_extract({of('text')}, '([a-z]+)_', 1)",
            lambda: f"CAST({of(self.pick('int', 'bool'))} AS VARCHAR)",
        )

    def some_bool(self, of):
        kind = self.pick("int", "int", "int", "text", "decimal", "bool")
        negated = self.pick("", "", "NOT ")
        return self.pick(
            *[lambda: f"({of(kind)} {self.pick(*COMPARISONS)} {of(kind)})"] * 5,
            *[lambda: f"{of('bool')} {self.pick('AND', 'OR')} {of('bool')}"] * 3,
            lambda: f"NOT {of('bool')}",
            lambda: f"{of(self.pick(*KINDS))} IS {negated}NULL",
            lambda: f"{of('bool')} IS {negated}{self.pick('TRUE', 'FALSE')}",
            lambda: f"{of(kind)} IS {negated}DISTINCT FROM {of(kind)}",
            lambda: f"{of('int')} {negated}BETWEEN {of('int')} AND {of('int')}",
            lambda: f"{of(kind)} {negated}IN ({of(kind)}, {self.literal(kind)}, {self.pick('NULL', of(kind))})",
            lambda: f"{of('text')} {negated}{self.pick('LIKE', 'ILIKE')} '{self.pick(*PATTERNS)}'",
        )

    def subquery(self, outer, kind):
        table, scope = self.table(0, small=True)
        scope.subqueries = False
        terms = [self.value(scope, "bool", 1)] if self.chance(0.5) else []
        if outer.traces or self.chance(0.6) and not self.several:
            terms += self.link(outer, scope)
        rows = f"FROM {table}" + (f" WHERE {' AND '.join(f'({term})' for term in terms)}" if terms else "")
        item = self.value(scope, "int", 1)
        column = self.pick(*(text for text, kind in scope.columns if kind == "int"), "1")
        if kind == "int":
            return self.pick(
                f"(SELECT {self.pick('count', 'min', 'max', 'sum')}({column}) {rows})",
                f"(SELECT count(*) + 1 {rows})",
                f"(SELECT {column} AS x {rows} ORDER BY x {self.pick('ASC', 'DESC')} LIMIT 1)",
            )
        return self.pick(
            f"({self.pick('', 'NOT ')}EXISTS (SELECT 1 {rows}))",
            f"({self.value(outer, 'int', 0)} {self.pick('', '', 'NOT ')}IN (SELECT {item} {rows}))",
        )

    def link(self, left, right):
        """Conditions between two tables: mostly equal keys, and any others."""
        pairs = [(a, b) for a, kind in left.columns for b, other in right.columns if kind == other == "int"]
        names = [{text.split(".")[-1] for text in pair} for pair in pairs]
        keys = [pair for pair, both in zip(pairs, names) if len(both) == 1 or both in KEYS] or pairs
        both = Scope(left.columns + right.columns, subqueries=False)
        terms = [f"{left.traces[0]} = {right.traces[0]}"] if self.several else []
        if keys:
            terms.append(
                f" {self.pick('=', '=', '=', '=', '=', '<', '>=', 'IS NOT DISTINCT FROM')} ".join(self.pick(*keys))
            )
        while self.chance(0.35) or not terms:
            terms.append(self.value(self.pick(both, Scope(left.columns, subqueries=False), both), "bool", 2))
        return terms

    def table(self, depth, small=False):
        alias = self.name("t")
        if depth > 0 and self.chance(0.3):
            query = self.query(depth - 1, inner=True)
            text, own = f"({query.text})", self.outputs(query)
        elif self.named and self.chance(0.5):
            text, own = self.pick(*self.named.items())
        else:
            text = self.pick(*(name for name in TABLES if not small or name not in ("events", "api_calls")))
            own = TABLES[text]
        traces = [f"{alias}.trace"] if self.several else []
        return f"{text} {alias}", Scope([(f"{alias}.{name}", kind) for name, kind in own], traces)

    def outputs(self, query):
        # Sums of doubles differ in their last digits, so nothing may depend on them.
        return [(f"c{place}", kind) for place, kind in enumerate(query.kinds) if kind != "float"]

    def tables(self, depth):
        text, scope = self.table(depth)
        for _ in range(self.pick(0, 0, 0, 1, 1, 2)):
            table, other = self.table(depth, small=True)
            how = self.pick(
                "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN"
            )
            text += f" {how} {table} ON {' AND '.join(f'({term})' for term in self.link(scope, other))}"
            if how not in ("SEMI JOIN", "ANTI JOIN"):
                scope = Scope(scope.columns + other.columns, scope.traces + other.traces)
        return text, scope

    def direction(self):
        return self.pick("", "", " DESC") + self.pick("", "", " NULLS FIRST", " NULLS LAST")

    def aggregate(self, scope, over=False):
        kind = self.pick("int", "int", "int", "text", "bool", "decimal")
        number = self.value(scope, "int", 1)
        value = self.value(scope, kind, 1)
        distinct = "DISTINCT " if not over and self.chance(0.2) else ""
        options = [
            ("count(*)", "int"),
            (f"count({distinct}{value})", "int"),
            (f"sum({distinct}{number})", "int"),
            (f"avg({distinct}{number})", "float"),
            (f"{self.pick('min', 'max')}({value})", kind),
            (f"{self.pick('bool_and', 'bool_or')}({self.value(scope, 'bool', 1)})", "bool"),
        ] * 3
        if not over:
            options += [
                (f"{self.pick('bit_and', 'bit_or', 'bit_xor')}({number})", "int"),
                (f"{self.pick('median', 'stddev', 'var_pop')}(({number}) % 1000)", "float"),
                (f"{self.pick('min', 'max')}({self.value(scope, 'float', 1)})", "float"),
                (f"quantile_disc({number}, {self.pick(0.1, 0.5, 0.9)})", "int"),
                (
                    f"left(string_agg(CAST({number} AS VARCHAR), '-' ORDER BY ({number}) + 0{self.direction()}), 40)",
                    "text",
                ),
                (f"{self.pick('arg_min', 'arg_max')}(({number}) % 7, {number})", "int"),
            ]
        text, kind = self.pick(*options)
        if not text.startswith("left") and self.chance(0.15):
            text += f" FILTER (WHERE {self.value(scope, 'bool', 1)})"
        return text, kind

    def window(self, scope, selected):
        """A function that sees tied rows alike, or else a window ordered by all that can be seen of a row."""
        scope = Scope([column for column in scope.columns if column[1] != "float"], subqueries=False)
        keys = [self.pick(*scope.columns)[0] for _ in range(self.pick(0, 1, 1, 2))] if scope.columns else []
        partition = f"PARTITION BY {', '.join(keys)} " if keys else ""
        order = [self.pick(*scope.columns)[0] for _ in range(self.pick(1, 2))] if scope.columns else ["1 + 1"]
        if self.chance(0.6) or selected is None:
            function, kind = self.pick(
                lambda: (self.pick("rank()", "dense_rank()"), "int"),
                lambda: (self.pick("percent_rank()", "cume_dist()"), "float"),
                *[lambda: self.aggregate(scope, over=True)] * 3,
            )
            frame = self.pick("", "", " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING")
            by = f"ORDER BY {', '.join(key + self.direction() for key in order)}{frame}" if self.chance(0.8) else ""
            return f"{function} OVER ({partition}{by})", kind, False
        value, kind = self.pick(*selected)
        function, kind = self.pick(
            (self.pick("row_number()", "ntile(3)", "count(*)", f"count({value})"), "int"),
            (f"{self.pick('lag', 'lead')}({value}{self.pick('', ', 2', ', 0', ', 1, NULL')})", kind),
            (f"{self.pick('first_value', 'last_value', 'min', 'max')}({value})", kind),
            (f"{self.pick('sum', 'max')}({value})" if kind == "int" else f"nth_value({value}, 2)", kind),
        )
        bounds = [
            "UNBOUNDED PRECEDING",
            "3 PRECEDING",
            "1 PRECEDING",
            "CURRENT ROW",
            "2 FOLLOWING",
            "UNBOUNDED FOLLOWING",
        ]
        start, end = sorted(self.random.sample(range(len(bounds)), 2))
        frame = self.pick("", f" ROWS BETWEEN {bounds[start]} AND {bounds[end]}")
        by = ", ".join(f"({key}){self.direction()}" for key in order + [text for text, _ in selected])
        return f"{function} OVER ({partition}ORDER BY {by}{frame})", kind, True

    def select(self, depth, kinds=None):
        tables, scope = self.tables(depth)
        clauses = f" WHERE {self.value(scope, 'bool', 3)}" if self.chance(0.55) else ""
        trace = scope.traces[:1]
        if self.chance(0.4):
            plain = Scope(scope.columns, subqueries=False)
            keys = [
                (self.value(plain, kind, self.pick(0, 0, 1)), kind)
                for kind in self.random.sample(KINDS[:8], self.pick(0, 1, 1, 2))
            ]
            keys = [(f"({text})", kind) for text, kind in keys if "." in text and "t" in text]
            if keys or trace:
                clauses += f" GROUP BY {', '.join(trace + [text for text, _ in keys])}"
            results = [self.aggregate(plain) for _ in range(self.pick(1, 2, 3))]
            scope = Scope(keys + [result for result in results if result[1] != "float"], subqueries=False)
            if self.chance(0.3):
                clauses += f" HAVING {self.value(scope, 'bool', 2)}"
            items = keys + results + [(self.value(scope, "int", 2), "int")]
        else:
            items = [
                (self.value(scope, kind, self.pick(0, 1, 2, 3)), kind)
                for kind in self.random.choices(KINDS, k=self.pick(1, 2, 4))
            ]
        if kinds:
            items = [(self.value(scope, kind, 2), kind) for kind in kinds]
        elif self.chance(0.3):
            exact = [item for item in items if item[1] != "float"]
            text, kind, is_total = self.window(scope, exact + [(name, "text") for name in trace] if exact else None)
            items = (exact if is_total else items) + [(text, kind)]
            if kind == "int" and self.chance(0.25):
                clauses += f" QUALIFY c{len(items) - 1} <= 3"
        outputs = [f"{text} AS c{place}" for place, (text, _) in enumerate(items)] + [
            f"{name} AS trace" for name in trace
        ]
        kinds = [kind for _, kind in items]
        distinct = "DISTINCT " if "float" not in kinds and self.chance(0.15) else ""
        return Query(f"SELECT {distinct}{', '.join(outputs)} FROM {tables}{clauses}", kinds)

    def query(self, depth=2, inner=False):
        outside = dict(self.named)
        steps = []
        while depth > 0 and self.chance(0.2):
            # A name may hide an earlier one, or a table.
            name = self.pick(self.name("w"), self.name("w"), "w0", "sites")
            if not any(step.startswith(f"{name} ") for step in steps) and (name != "sites" or not inner):
                step = self.query(depth - 1, inner=True)
                if name == "sites":
                    steps.append("sites AS (SELECT * FROM sites WHERE id % 2 = 0)")
                    continue
                steps.append(f"{name} AS ({step.text})")
                self.named[name] = self.outputs(step)
        query = self.select(depth)
        if "float" not in query.kinds and self.chance(0.15):
            operator = self.pick(
                "UNION", "UNION ALL", "UNION ALL", "INTERSECT", "EXCEPT", "EXCEPT ALL", "INTERSECT ALL"
            )
            query.text += f" {operator} {self.select(depth - 1, query.kinds).text}"
        if "float" not in query.kinds and self.chance(0.4):
            keys = [self.pick(f"c{place}", str(place + 1)) for place in range(len(query.kinds))] + [
                "trace"
            ] * self.several
            self.random.shuffle(keys)
            query.text += f" ORDER BY {', '.join(key + self.direction() for key in keys)}"
            query.text += self.pick("", " LIMIT 1", " LIMIT 5", " LIMIT 20 OFFSET 3", " OFFSET 2")
            query.ordered = True
        self.named = outside
        if steps:
            query.text = f"WITH {', '.join(steps)} {query.text}"
        return query
