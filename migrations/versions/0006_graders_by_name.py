"""Standings by grader name, graders' descriptions, and each verdict's confidence."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0006"
down_revision = "0005"

_GRADERS = ("flip", "pc_flip", "action")


def upgrade() -> None:
    _standings_by_name()
    op.create_table(
        "run_graders",
        sa.Column("run_pk", sa.BigInteger(), nullable=False),
        sa.Column("grader", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_pk"], ["runs.pk"], name=op.f("run_graders_run_pk_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run_pk", "grader", name=op.f("run_graders_pkey")),
    )
    op.add_column("run_versions", sa.Column("description", sa.Text(), nullable=True))
    op.add_column("run_versions", sa.Column("rerun_pk", sa.BigInteger(), nullable=True))
    op.execute(
        "UPDATE run_versions v SET rerun_pk = asked.last FROM ("
        "SELECT run_pk, g.grader, grader_version, max(r.pk) AS last FROM gradings g "
        "JOIN reruns r ON r.pk = g.rerun_pk AND r.grader = g.grader "
        "JOIN standings USING (trace_pk) WHERE state = 'done' GROUP BY 1, 2, 3) asked "
        "WHERE (v.run_pk, v.grader, v.version) = (asked.run_pk, asked.grader, grader_version)"
    )

    op.add_column("gradings", sa.Column("confidence", sa.Double(), nullable=True))
    # Evidence is JSON text that Postgres may refuse to parse. Inside a string a quote is escaped.
    op.get_bind().execute(
        sa.text(
            "UPDATE gradings SET confidence = CAST(substring(evidence, :key) AS float) "
            "WHERE evidence ~ :key"
        ),
        {"key": '[{,]"confidence":([0-9.]+)[,}]'},
    )


def _standings_by_name() -> None:
    def by_name(value: str) -> str:
        pairs = ", ".join(f"'{grader}', {value.format(grader)}" for grader in _GRADERS)
        return f"jsonb_strip_nulls(jsonb_build_object({pairs}))"

    def count(state: str) -> str:
        return " + ".join(f"({grader} = '{state}')::int" for grader in _GRADERS)

    added = {
        "statuses": (JSONB, by_name("{}")),
        "versions": (JSONB, by_name("{}_version")),
        "gradings": (JSONB, by_name("nullif({}_pk, 0)")),
        "pending": (sa.SmallInteger, count("pending")),
        "errors": (sa.SmallInteger, count("error")),
    }
    op.drop_index("standings_unfinished", "standings")
    for name, (kind, _) in added.items():
        op.add_column("standings", sa.Column(name, kind()))
    values = ", ".join(f"{name} = {value}" for name, (_, value) in added.items())
    op.execute(f"UPDATE standings SET {values}")
    for name in added:
        op.alter_column("standings", name, nullable=False)
    for grader in _GRADERS:
        for column in (grader, f"{grader}_version", f"{grader}_pk"):
            op.drop_column("standings", column)
    op.create_index(
        "standings_unfinished",
        "standings",
        ["run_pk"],
        postgresql_where=sa.text("pending + errors > 0"),
    )
