from inferdyno.cli.shared import AsJson, PricesOption, exit_on_error, print_json


def catalog(prices: PricesOption = None, as_json: AsJson = False) -> None:
    """List the instance prices and the accelerators that inferdyno knows, with their sources."""
    with exit_on_error(as_json):
        from inferdyno.catalog.accelerators import accelerators
        from inferdyno.catalog.prices import price_list
        from inferdyno.reporting.forms.terminal import print_blocks
        from inferdyno.reporting.sections.catalog import catalog_tables

        instances, kinds = list(price_list(prices).values()), list(accelerators().values())
        if as_json:
            print_json({"instances": instances, "accelerators": kinds})
        else:
            print_blocks(catalog_tables(instances, kinds))
