CREATE TABLE scooters (
  id INT8 PRIMARY KEY,
  model STRING NOT NULL,
  zone STRING NOT NULL,
  battery INT8,
  odometer_km DECIMAL(8,1),
  seen_at TIMESTAMPTZ,
  rider STRING,
  fare DECIMAL(6,2),
  fault STRING,
  firmware STRING,
  FAMILY vehicle (id, model, zone),
  FAMILY telemetry (battery, odometer_km, seen_at),
  FAMILY rental (rider, fare),
  FAMILY service (fault, firmware)
);
