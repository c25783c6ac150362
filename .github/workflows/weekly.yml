# A locked file can be withdrawn from its channel. The failed jobs name the recipes that this broke.
name: Weekly build

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  rebuild:
    uses: ./.github/workflows/catalogue.yml
