"""The parts of a report, as blocks that any form can show. They format, and never compute."""
