echo measuring
