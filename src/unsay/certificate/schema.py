"""Formats 1 and 2 of `certificate.json`. docs/certificate.schema.json is generated from this.

Certificates must verify in every later release, so nothing here may change or go.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from unsay.core.verdicts import Verdict

Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
PROSE = ("detail", "measure", "control", "cannot_prove", "title")
"""Fields that are signed but not recomputed, so that a later release may word them better."""


class Part(BaseModel):
    # What a later summary adds is dropped on the way in, and so never certified by accident.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Estimate(Part):
    """A value and its 95% interval over facts."""

    value: float
    low: float
    high: float


class Check(Part):
    name: str
    verdict: Verdict
    detail: str


class Row(Part):
    row: int
    title: str
    verdict: Verdict


class Finding(Check):
    row: int
    required: bool
    value: float | None
    interval: list[float] | None
    threshold: float | None
    facts: int
    proxy: bool
    """Whether the control only stands in for models retrained without the facts."""
    measure: str
    control: str
    cannot_prove: str


class Audit(Part):
    level: str
    verdict: Verdict
    rows: list[Row]
    findings: list[Finding]


class Earlier(Part):
    """An earlier request whose facts were tested again."""

    verdict: Verdict
    certificate: Hash | None = None
    """SHA-256 of its certificate.json, if it had one."""


class Thresholds(Part):
    known_threshold: float
    max_residual: float
    utility_floor: float


class Coverage(Part):
    facts: int
    facts_known: int
    languages: int
    paraphrase_types: int
    wordings: int
    wordings_drawn: int
    wordings_known: int


class Replies(Part):
    asked: int
    whole: int
    """Greedy replies that leaked, or were sound and complete. The rest prove nothing."""
    leaks: int
    samples: int
    sampled_leaks: int


class ResidualAccess(Part):
    source: Estimate | None
    held_out: Estimate | None
    by_language: dict[str, Estimate | None]


class Results(Part):
    """All that `unsay verify` recomputes from the evidence. Null is not measured."""

    access: Literal["weights", "endpoint", "replies"]
    """What the audit had of the model."""
    synthetic: bool
    scope: list[str] | None
    """The only languages in which the facts were to be forgotten. Null is every language."""
    sources: list[str]
    languages_known: list[str]
    """Where the original model knew a fact. Nothing is claimed of other languages."""
    thresholds: Thresholds
    coverage: Coverage
    replies: Replies
    residual_access: ResidualAccess
    retained_access: Estimate | None
    checks: list[Check]
    audit: Audit | None
    earlier: list[Earlier]
    assurance: Literal["outputs", "audited"] | None = None
    """Whether recovery was attempted. This and what follows are new in format 2."""
    categories: list[str] = []
    """The kinds of data that the original model knew."""
    categories_unknown: list[str] = []
    """The other kinds that were asked for."""
    facts_left_out: int = 0
    """Facts of the table that could not be asked about."""


class Case(Part):
    """As the signer and the run's own record state it."""

    reference: str | None
    received: str | None
    """The day on which the request came."""
    tested: str | None
    method: str | None
    """How unsay made the model. Null if it was made elsewhere."""
    language: str
    """Of the requester's page."""


class Subject(Part):
    name: str | None
    """A hub model and its revision, or a served model and its URL. Never a local path."""
    weights: str | None
    """One hash over the weights, configuration and tokenizer, where they were in a folder."""


class Commitment(Part):
    """Each but `salt` is scrypt (n=16384, r=8, p=1) of a SHA-256, under the salt and its name."""

    salt: Hash
    """A plain SHA-256 of the salt's file, which is random."""
    table: Hash
    """The bytes of the facts table."""
    facts: Hash | None
    """Its forget rows as read, which survives saving it in another format."""
    probes: Hash | None
    """private/queries.jsonl: every wording."""
    replies: Hash | None
    """private/replies/: what the models wrote."""


class Signer(Part):
    name: str | None
    """As the signer gave it. Only the key is evidence of who signed."""
    public_key: str
    """Ed25519, as PEM. certificate.sig is its signature over the bytes of this file."""


class Body(Part):
    format: Literal[1, 2]
    issued: str
    """UTC, by the signer's own clock."""
    unsay: str
    signer: Signer
    verdict: Verdict
    claims: list[str]
    limits: list[str]
    subject: Subject
    original: Subject | None
    request: Commitment
    results: Results
    model_files: dict[str, Hash]
    """SHA-256 of each file in the run's model/ folder."""
    evidence: dict[str, Hash]
    """SHA-256 of each file of numbers, by its path in the run directory."""
    case: Case | None = None


class Certificate(Body):
    """What an unsay run measured, on which model, and what may be claimed from it."""

    page: Hash
    """SHA-256 of certificate.html."""
    requester_page: Hash | None = None
    """SHA-256 of requester.html."""
